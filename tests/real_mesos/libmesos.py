"""Start Apache Mesos's own master, agent and launch helper from its native library.

Apache publishes no master or agent executable on PyPI, but its `mesos.scheduler`
build links all of libmesos. This module constructs the same C++ objects as the
executables would. The layouts below hold for that one build, pinned by hash.
"""

import ctypes
import os
import struct
from pathlib import Path

STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
OPTION_STRING = f"6OptionI{STRING}E"
READ_WRITE, READ_ONLY = "mesos-{}-readwrite", "mesos-{}-readonly"
OBJECT_SIZE = 16384  # more than any object built here; never freed
SECOND = 10**9

_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p
_callbacks: list[object] = []


def place(data: bytes = b"", size: int = 64) -> int:
    address: int = _libc.calloc(1, max(size, len(data) + 1))
    ctypes.memmove(address, data, len(data))
    return address


def word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def _string_bytes(text: str) -> bytes:
    raw = text.encode()
    return struct.pack("qqq8x", place(raw), len(raw), len(raw))


def string(text: str) -> int:
    return place(_string_bytes(text))


def none() -> int:
    return place(struct.pack("q", 1), size=256)


def some(value: str | int | None) -> int:
    if value is None:
        return none()
    payload = _string_bytes(value) if isinstance(value, str) else struct.pack("q", value)
    return place(struct.pack("q", 0) + payload)


def virtual_base(obj: int) -> int:
    return obj + word(word(obj) - 24)


class Mesos:
    def __init__(self, home: Path) -> None:
        for name in ("libcrypto.so.1.0.0", "libssl.so.1.0.0", "libcurl.so.4"):
            ctypes.CDLL(str(home / "libs/lib" / name))
        # Lazy binding: the library's Python 2 entry points are never called.
        _libc.dlopen.restype = _libc.dlsym.restype = ctypes.c_void_p
        _libc.dlerror.restype = ctypes.c_char_p
        self._handle = _libc.dlopen(bytes(home / "libmesos.so"), os.RTLD_LAZY)
        if not self._handle:
            raise SystemExit(_libc.dlerror().decode())

    def symbol(self, name: str) -> int:
        address: int | None = _libc.dlsym(ctypes.c_void_p(self._handle), name.encode())
        if not address:
            raise SystemExit(f"no symbol {name}")
        return address

    def call(self, name: str, *args: int) -> int:
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(args))
        return int(signature(self.symbol(name))(*args))

    def new(self, name: str, *args: int) -> int:
        """Run a constructor, or a function that returns an object by value."""
        obj = place(size=OBJECT_SIZE)
        self.call(name, obj, *args)
        return obj

    def attempt(self, name: str, *args: int, value_size: int = 8) -> int:
        """Call a function returning Try<T>; give the address of the T or exit with the error."""
        result = self.new(name, *args)
        if ctypes.c_int32.from_address(result).value != 0:
            raise SystemExit(ctypes.string_at(word(result + 16 + value_size)).decode())
        return result + 8

    def create(self, name: str, *args: int) -> int:
        return word(self.attempt(name, *args))

    def node_flags(self, constructor: str, argv: list[str]) -> int:
        flags = self.new(constructor)
        self.load_flags(virtual_base(flags), argv)  # through the logging flags they derive from
        return flags

    def load_flags(self, flags: int, argv: list[str], env_prefix: str | None = None) -> None:
        pointers = [place(arg.encode()) for arg in ["mesos", *argv]]
        self.attempt(
            f"_ZN5flags9FlagsBase4loadERK{OPTION_STRING}iPKPKcbb",
            virtual_base(flags),
            some(env_prefix),
            len(pointers),
            place(struct.pack(f"{len(pointers) + 1}q", *pointers, 0)),
            0,
            0,
            value_size=24,
        )

    def initialize(self, process_id: str, realm: str, port: str) -> int:
        """Start libprocess on loopback; return the process's one `Files` object."""
        os.environ.update(LIBPROCESS_IP="127.0.0.1", LIBPROCESS_PORT=port)
        self.call(
            f"_ZN5mesos8internal7logging10initializeERK{STRING}bRK6OptionINS1_5FlagsEE",
            string(f"mesos-{realm}"),
            0,
            none(),
        )
        self.call(
            f"_ZN7process10initializeERK{OPTION_STRING}S9_S9_",
            some(process_id),
            some(READ_WRITE.format(realm)),
            some(READ_ONLY.format(realm)),
        )
        self.spawn(self.new("_ZN5mesos8internal14VersionProcessC1Ev"))
        return self.new(
            f"_ZN5mesos8internal5FilesC1ERK{OPTION_STRING}RKS2_IPNS_10AuthorizerEE",
            some(READ_ONLY.format(realm)),
            none(),
        )

    def spawn(self, actor: int) -> None:
        self.new("_ZN7process5spawnEPNS_11ProcessBaseEb", virtual_base(actor), 0)

    def detector(self, master: str | None, timeout: int) -> int:
        return self.create(
            f"_ZN5mesos6master8detector14MasterDetector6createERK{OPTION_STRING}SC_RKS3_I8DurationE",
            some(master),
            none(),
            some(timeout),
        )

    def start_master(self, argv: list[str], named: dict[str, str]) -> None:
        flags = self.node_flags("_ZN5mesos8internal6master5FlagsC1Ev", argv)
        files = self.initialize("master", "master", named.get("port", "5050"))
        zk = named.get("zk")
        timeout = int(float(named.get("zk_session_timeout", "10secs").removesuffix("secs")) * SECOND)
        storage = self._storage(named, timeout)
        state = place(struct.pack("qq", self.symbol("_ZTVN5mesos5state8protobuf5StateE") + 16, storage))
        registrar = self.new(
            "_ZN5mesos8internal6master9RegistrarC1ERKNS1_5FlagsEPNS_5state5StateERK" + OPTION_STRING,
            flags,
            state,
            some(READ_ONLY.format("master")),
        )
        allocator = self.new(
            "_ZN5mesos8internal6master9allocator14MesosAllocatorINS2_28HierarchicalAllocatorProcess"
            "INS2_9DRFSorterES5_EEEC1Ev"
        )
        contender = self.create(
            f"_ZN5mesos6master9contender15MasterContender6createERK{OPTION_STRING}SC_RKS3_I8DurationE",
            some(zk),
            none(),
            some(timeout),
        )
        detector = self.detector(zk, timeout)
        master = self.new(
            "_ZN5mesos8internal6master6MasterC1EPNS_9allocator9AllocatorEPNS1_9RegistrarEPNS0_5FilesE"
            "PNS_6master9contender15MasterContenderEPNSA_8detector14MasterDetectorERK6OptionIPNS_10"
            "AuthorizerEERKSH_ISt10shared_ptrIN7process11RateLimiterEEERKNS1_5FlagsE",
            allocator,
            registrar,
            files,
            contender,
            detector,
            none(),
            none(),
            flags,
        )
        if zk is None:
            self._appoint(detector, master)
        self.spawn(master)

    def _storage(self, named: dict[str, str], timeout: int) -> int:
        if named.get("registry") == "in_memory":
            return self.new("_ZN5mesos5state15InMemoryStorageC1Ev")
        os.makedirs(named["work_dir"], exist_ok=True)
        path = string(os.path.join(named["work_dir"], "replicated_log"))
        if "zk" in named:
            servers, _, znode = named["zk"].removeprefix("zk://").partition("/")
            log = self.new(
                f"_ZN5mesos3log3LogC1EiRK{STRING}S9_RK8DurationS9_RK6OptionIN9zookeeper14AuthenticationEEbRKSD_IS7_E",
                int(named["quorum"]),
                path,
                string(servers),
                place(struct.pack("q", timeout)),
                string(f"/{znode}/log_replicas"),
                none(),
                1,
                some("registrar/"),
            )
        else:
            no_peers = place()
            ctypes.memmove(no_peers + 24, struct.pack("qq", no_peers + 8, no_peers + 8), 16)
            log = self.new(
                f"_ZN5mesos3log3LogC1EiRK{STRING}RKSt3setIN7process4UPIDESt4lessISC_ESaISC_EEbRK6OptionIS7_E",
                1,
                path,
                no_peers,
                1,
                some("registrar/"),
            )
        return self.new("_ZN5mesos5state10LogStorageC1EPNS_3log3LogEm", log, 0)

    def _appoint(self, detector: int, master: int) -> None:
        """Elect a lone master. Its MasterInfo has no exported getter: find it by its vtable."""
        vtable = struct.pack("q", self.symbol("_ZTVN5mesos10MasterInfoE") + 16)
        info = master + ctypes.string_at(master, OBJECT_SIZE).index(vtable)
        leader = place(size=OBJECT_SIZE)
        self.call("_ZN5mesos10MasterInfoC1ERKS0_", leader + 8, info)
        self.call(
            "_ZN5mesos6master8detector24StandaloneMasterDetector7appointERK6OptionINS_10MasterInfoEE",
            detector,
            leader,
        )

    def start_agent(
        self, process_id: str, argv: list[str], work_dir: str, detector: int, files: int, revocable: str | None
    ) -> None:
        flags = self.node_flags("_ZN5mesos8internal5slave5FlagsC1Ev", argv)
        fetcher = self.new("_ZN5mesos8internal5slave7FetcherC1ERKNS1_5FlagsE", flags)
        collector = self.new(f"_ZN5mesos8internal5slave16GarbageCollectorC1ERK{STRING}", string(work_dir))
        containerizer = self.create(
            "_ZN5mesos8internal5slave13Containerizer6createERKNS1_5FlagsEbPNS1_7FetcherEPNS1_16Garbage"
            "CollectorEPNS_14SecretResolverEPNS1_16VolumeGidManagerEPNS0_20PendingFutureTrackerEPNS1_9"
            "CSIServerE",
            flags,
            0,
            fetcher,
            collector,
            self.create(f"_ZN5mesos14SecretResolver6createERK{OPTION_STRING}", none()),
            0,
            0,
            0,
        )
        estimator = self.create(f"_ZN5mesos5slave17ResourceEstimator6createERK{OPTION_STRING}", none())
        if revocable:
            self._estimate(estimator, revocable)
        self.spawn(
            self.new(
                f"_ZN5mesos8internal5slave5SlaveC1ERK{STRING}RKNS1_5FlagsEPNS_6master8detector14MasterDetector"
                "EPNS1_13ContainerizerEPNS0_5FilesEPNS1_16GarbageCollectorEPNS1_23TaskStatusUpdateManagerEPNS_5"
                "slave17ResourceEstimatorEPNSQ_13QoSControllerEPNS_15SecretGeneratorEPNS1_16VolumeGidManagerE"
                "PNS0_20PendingFutureTrackerEON7process5OwnedINS1_9CSIServerEEERK6OptionINS11_7network8internal"
                "6SocketINS17_4unix7AddressEEEERKS16_IPNS_10AuthorizerEE",
                string(process_id),
                flags,
                detector,
                containerizer,
                files,
                collector,
                self.new("_ZN5mesos8internal5slave23TaskStatusUpdateManagerC1ERKNS1_5FlagsE", flags),
                estimator,
                self.create(f"_ZN5mesos5slave13QoSController6createERK{OPTION_STRING}", none()),
                0,
                0,
                0,
                place(),
                none(),
                none(),
            )
        )

    def _estimate(self, estimator: int, resources_json: str) -> None:
        """Make an estimator report these revocable resources, by replacing one virtual method."""
        parsed = self.attempt(
            f"_ZN5mesos9Resources10fromStringERK{STRING}S8_",
            string(resources_json),
            string("*"),
            value_size=24,
        )
        resources = self.new("_ZN5mesos9ResourcesC1ERKSt6vectorINS_8ResourceESaIS2_EE", parsed)

        def oversubscribable(future: int, _this: int) -> int:
            self.call("_ZN7process6FutureIN5mesos9ResourcesEEC1Ev", future)
            self.call("_ZN7process6FutureIN5mesos9ResourcesEE3setERKS2_", future, resources)
            return future

        callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(oversubscribable)
        _callbacks.append(callback)
        method = struct.pack("q", ctypes.cast(callback, ctypes.c_void_p).value)
        vtable = place(ctypes.string_at(word(estimator) - 16, 40) + method) + 16
        ctypes.c_int64.from_address(estimator).value = vtable

    def launch_container(self, argv: list[str]) -> int:
        """Run `mesos-containerizer launch`."""
        launch = "_ZN5mesos8internal5slave24MesosContainerizerLaunch"
        flags = self.new(f"{launch}5FlagsC1Ev")
        self.load_flags(flags, argv, "MESOS_CONTAINERIZER_")
        # execute() touches only its flags member, so any address that has them in place will do.
        command = virtual_base(flags) - self.call(f"{launch}8getFlagsEv", 0)
        return self.call(f"{launch}7executeEv", command) & 0xFF
