"""Attributes that show the members of a C struct."""

import gc
import weakref

from pyverbs.cq import WC


def test_an_int_that_was_read_keeps_its_value_when_the_attribute_is_read_again():
    values = [70000, 70001, 5, 70001, 2**30 - 1, 2**30, 2**40 + 1, 2**60 - 1, 2**60, 2**64 - 1, 300, 0] * 100
    completions = [WC(wr_id=value) for value in values]
    assert [completion.wr_id for completion in completions] == values
    assert all(completion.wr_id == value for completion, value in zip(completions, values, strict=True))


def test_a_completion_can_be_referred_to_weakly_and_subclassed():
    class Noted(WC):
        pass

    plain, noted = WC(), Noted(wr_id=7)
    noted.itself = noted
    references = [weakref.ref(plain), weakref.ref(noted)]
    assert references[1]().wr_id == 7
    del plain, noted
    gc.collect()
    assert [reference() for reference in references] == [None, None]
