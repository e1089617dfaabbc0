"""Operations on the quota tree."""

from typing import Any, Literal

from offerd.hosts.backend import PAGE, Limit
from offerd.hosts.operation import operation
from offerd.jobs.backend import SchedulerService
from offerd.jobs.entitlement import Quota
from offerd.jobs.scheduler import QUOTAS
from offerd.jobs.settings import QuotaPath, QuotaSpec
from offerd.jobs.views import QuotaPage, QuotaView
from offerd.model.errors import Conflict, NotFound
from offerd.model.replies import Empty
from offerd.model.units import Amounts, to_quantities
from offerd.model.validation import Count


class QuotaOperations(SchedulerService):
    @operation("PUT /v1/quotas/{path}", fields=QuotaSpec)
    async def set_quota(self, path: QuotaPath, **fields: Any) -> QuotaView:
        """Make or change a quota. Its parent must exist, and have no jobs of its own."""
        spec, parent = QuotaSpec.model_construct(**fields), path.rpartition("/")[0]
        if path not in self._table.quotas.tree:
            self._require_unused(parent)
        await self._define(path, spec)
        return await self.get_quota(path)

    @operation("DELETE /v1/quotas/{path}")
    async def delete_quota(self, path: QuotaPath) -> Empty:
        """Delete a quota that has no children and no unfinished jobs."""
        if path not in self._table.quotas.specs:
            raise NotFound(f"there is no quota {path}")
        if children := self._table.quotas.tree[path].children:
            raise Conflict(f"quota {path} has children, such as {children[0].path}")
        self._require_unused(path)
        await self._define(path, None)
        return Empty()

    @operation("GET /v1/quotas/{path}")
    async def get_quota(self, path: QuotaPath) -> QuotaView:
        """A quota, with its entitlement, allocation and demand."""
        await self.backend.refresh_quotas()
        if (quota := self._table.quotas.tree.get(path)) is None:
            raise NotFound(f"there is no quota {path}")
        return self._quota_view(quota)

    @operation("GET /v1/quotas")
    async def list_quotas(self, offset: Count = 0, limit: Limit = PAGE) -> QuotaPage:
        """The quota tree, from the root; empty if none is defined."""
        await self.backend.refresh_quotas()
        quotas = list(self._table.quotas.tree.values()) if self._table.quotas.specs else []
        return QuotaPage(list(map(self._quota_view, quotas[offset : offset + limit])), len(quotas))

    async def _define(self, path: str, spec: QuotaSpec | None) -> None:
        table = self._table
        if path in table.settings.quotas:
            raise Conflict(f"quota {path} is set in the config file; change it there")
        specs = {other: kept for other, kept in table.quotas.specs.items() if other != path}
        table.quotas.define(specs | {path: spec} if spec else specs)
        table.journal.write({QUOTAS: {path: spec.model_dump(mode="json") if spec else None}})
        await self._commit()

    def _require_unused(self, path: str) -> None:
        if path not in self._table.quotas.specs:
            return
        for job in self._table.jobs.values():
            if job.spec.quota == path and not job.record.outcome:
                raise Conflict(f"quota {path} has the unfinished job {job.name}")

    def _shown_entitlement(self, quota: Quota) -> Amounts:
        """An idle quota lends its reservation out, but is still entitled to it the moment that it asks."""
        if quota.usage.demand:
            return quota.entitlement
        capacity = self._table.quotas.capacity
        return {
            kind: max(amount, min(quota.reservation.get(kind, 0), capacity.get(kind, 0)))
            for kind, amount in quota.entitlement.items()
        }

    def _source(self, path: str) -> Literal["config", "api", "implicit"]:
        if path in self._table.settings.quotas:
            return "config"
        return "api" if path in self._table.quotas.specs else "implicit"

    def _quota_view(self, quota: Quota) -> QuotaView:
        spec, usage, path = quota.spec, quota.usage, quota.path
        return QuotaView(
            path=path,
            reservation=spec.reservation,
            limit=to_quantities(quota.limit),
            share=spec.share,
            static=spec.static,
            slack_percent=spec.slack_percent,
            controller_percent=spec.controller_percent,
            source=self._source(path),
            entitlement=to_quantities(self._shown_entitlement(quota)),
            allocation=to_quantities(usage.allocation),
            demand=to_quantities(usage.demand),
            slack_entitlement=to_quantities(quota.slack),
            slack_allocation=to_quantities(usage.slack_allocation),
            over_since=self.backend.preemptor.over_since.get(path),
        )
