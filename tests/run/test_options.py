"""The options record, and its way through the environment."""

import pytest

import tensorsan
from tensorsan import options
from tensorsan.log import Log
from tensorsan.options import OnError, Options


def test_every_field_survives_the_environment():
    log = Log()
    switches = {field: True for field in Options.__annotations__ if getattr(Options(), field) is False}
    chosen = Options(**switches, on_error=OnError.GO_ON, record='["/tmp/a:b,c=é\udcff", []]')
    text = options.encode(log.path, chosen)
    assert vars(options.decode(text)) == vars(chosen)
    assert options.decode_log(text)[0] == log.path
    assert vars(options.decode(options.encode(log.path, Options()))) == {}


def test_a_field_of_another_version_is_ignored():
    assert vars(options.decode("exact,newer:fingerprint:/log")) == {"exact": True}


def test_choices_set_the_user_options_that_are_given():
    given = {"x_light": False, "x_exact": None, "x_keep_going": True}
    chosen = Options(light=True, exact=True, prints=True).with_choices(given, "x_")
    assert vars(chosen) == {"exact": True, "on_error": OnError.GO_ON, "prints": True}
    assert chosen.flags() == ["--exact", "--keep-going"]


def test_options_are_immutable_and_know_their_fields():
    with pytest.raises(AttributeError, match="immutable"):
        Options().light = True
    with pytest.raises(TypeError, match="no option 'lite'"):
        Options().replace(lite=True)


@pytest.mark.parametrize("keyword", ["keep_going", "prints", "lite"])
def test_enable_takes_only_its_own_keywords(keyword):
    with pytest.raises(TypeError, match=keyword):
        tensorsan.enable(**{keyword: True})
