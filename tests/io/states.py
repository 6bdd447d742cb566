"""Walk and change a stored state. A path is a sequence of keys of dicts and positions in lists."""

import copy


def all_paths(node, path=()):
    """Yield the path of each entry. Of a list, only the first item is visited."""
    entries = node if isinstance(node, dict) else dict(enumerate(node[:1]))
    for key, value in entries.items():
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from all_paths(value, (*path, key))


def with_change(node, path, change):
    """Return a state in which ``change`` has been applied to one entry. The original stays."""
    if not path:
        return change(node)
    key, *rest = path
    changed = copy.copy(node)
    changed[key] = with_change(node[key], rest, change)
    return changed
