"""The table that bounds a replica's small caches."""

from sidecar.resources.bounded_dict import BoundedDict


def test_the_entry_that_was_put_longest_ago_is_dropped():
    table = BoundedDict(2)
    for key, value in (("a", 1), ("b", 2), ("a", 3), ("c", 4)):
        table.put(key, value)
    assert table == {"a": 3, "c": 4}
