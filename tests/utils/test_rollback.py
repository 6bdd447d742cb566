from types import SimpleNamespace

import pytest

from sknest._utils.rollback import rolling_back_on_failure


def change(owner, items, error=None):
    with rolling_back_on_failure() as rollback:
        rollback.keep_attributes(owner)
        rollback.keep_list(items)
        del owner.first
        owner.first, owner.third = "again", "new"
        rollback.keep_attributes(owner)  # The earlier state must win.
        items.pop()
        if error:
            raise error


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failure_puts_everything_back_in_place_and_in_order(error):
    owner, items = SimpleNamespace(first=1, second=2), [1, 2]
    with pytest.raises(error):
        change(owner, items, error)
    assert list(vars(owner).items()) == [("first", 1), ("second", 2)]
    assert items == [1, 2]


def test_a_success_keeps_its_changes():
    owner, items = SimpleNamespace(first=1, second=2), [1, 2]
    change(owner, items)
    assert (owner.first, owner.third, items) == ("again", "new", [1])
