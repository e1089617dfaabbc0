from hypothesis import given
from hypothesis import strategies as st

from offerd.model.deadlines import Deadlines


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.none() | st.integers(0, 9))), st.integers(0, 9))
def test_only_the_latest_deadline_of_a_key_comes_and_only_once(changes, now):
    deadlines = Deadlines()
    for key, when in changes * 200:
        if when is None:
            deadlines.cancel(key)
        else:
            deadlines.set(key, when)
    due = sorted((when, key) for key, when in dict(changes).items() if when is not None and when <= now)
    assert deadlines.pop_due(now) == [key for _, key in due] and not deadlines.pop_due(now)
