"""What a hardware fault is taken for, on made-up faults."""

import pytest
from support.made_up import BASE, view

from tensorsan.events import Allocation, Fault, Form, NativePlace, Operand, Site, Suspect
from tensorsan.rules.faults import Mistake, judge, responsible_place

FAR = BASE + (1 << 20)
LIVE = Allocation(data=BASE, size=64, live=True)
FREED = Allocation(data=BASE, size=64, freed=Site(file="a.py", function="f", position=[1, -1, 1, -1]))
ABOVE = Allocation(data=2 * FAR - BASE, size=64, live=True)
LONG, MAPPED = view((1 << 20,)), view((4,))
BY_ADDRESS = [Operand(position=0, view=MAPPED, form=Form.ADDRESS)]


@pytest.mark.parametrize(
    ("fault", "mistake", "target"),
    [
        (Fault(address=0), Mistake.WILD, None),
        (Fault(address=BASE + 64, block=LIVE), Mistake.OVERRUN, LIVE),
        (Fault(address=BASE + 64, block=LIVE, bus=True), Mistake.WILD, None),
        (Fault(address=BASE, block=FREED, suspects=[Suspect(block=ABOVE)]), Mistake.FREED, FREED),
        (Fault(address=FAR, block=FREED), Mistake.FREED, FREED),
        (Fault(address=FAR, block=FREED, suspects=[Suspect(block=ABOVE)]), Mistake.OVERRUN, ABOVE),
        (Fault(address=FAR, misfit=LONG), Mistake.BAD_METADATA, LONG),
        (Fault(address=FAR, operands=[Operand(position=0, view=LONG)]), Mistake.BAD_METADATA, LONG),
        (Fault(address=BASE, operands=BY_ADDRESS), Mistake.UNMAPPED, MAPPED),
        (Fault(address=BASE, operands=BY_ADDRESS, protected=True), Mistake.WILD, None),
        (Fault(address=1 << 40, suspects=[Suspect(block=LIVE)]), Mistake.WILD, None),
    ],
)
def test_mistakes(fault, mistake, target):
    assert judge(fault) == (mistake, target)


@pytest.mark.parametrize(
    ("write", "above", "intended"),
    [
        (False, {}, LIVE),
        (False, {"in_register": True}, ABOVE),
        (False, {"may_write": True}, LIVE),
        (True, {"may_write": True}, ABOVE),
    ],
)
def test_a_long_jump_between_two_operands(write, above, intended):
    fault = Fault(address=FAR, write=write, suspects=[Suspect(block=ABOVE, **above), Suspect(block=LIVE)])
    assert judge(fault) == (Mistake.OVERRUN, intended)


def test_libc_is_responsible_only_when_it_is_alone():
    libc, kernel = NativePlace(library="/lib/libc.so.6"), NativePlace(library="/x/kernel.so")
    assert [responsible_place(stack) for stack in ([libc, kernel], [libc], [])] == [kernel, libc, None]
