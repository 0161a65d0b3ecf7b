"""Made-up findings for the tests of reports and suppressions."""

from hypothesis import strategies as st

from tensorsan.finding import Access, Finding, Frame, NativeFrame, Step, TensorInfo
from tensorsan.kinds import KINDS


def stale_pointer(file="/home/me/launch.py"):
    def at(line, source, span):
        start = source.index(span)
        return Frame(file, line, "subtract", start, line, start + len(span), source)

    return Finding(
        "use-after-free",
        "error",
        "launch_subtract read a float32[4, 3, 2] tensor that was freed on line 21",
        culprit=at(27, "    lib.launch_subtract(args, out.numel())", "lib.launch_subtract(args, out.numel())"),
        label="read in this call",
        callers=[Frame(file, 33, "<module>")],
        function="launch_subtract",
        native=NativeFrame("launch_subtract", "/opt/lib/libgridkit.so", 0x1139, "/src/gridkit.c", 25),
        tensor=TensorInfo("float32", 4, (4, 3, 2), (6, 2, 1), 0, 96),
        access=Access("element [0, 0, 0]", 0, 4),
        story=[
            Step("made", at(22, "        item = item.contiguous()", "item.contiguous()"), "made here"),
            Step(
                "exposed",
                at(23, "        pointers.append(item.data_ptr())", "item.data_ptr()"),
                "its address was taken here",
            ),
            Step("freed", at(21, "    for item in (a, b, out):", "item"), "freed here"),
        ],
        notes=["data_ptr() returns a plain int, which does not keep the tensor alive"],
        help="make the call inside `with tensorsan.pointers(a, b, out=out) as pointers:`",
        pid=4242,
    )


_words = st.text(st.sampled_from("ab /.<>&\"'[](){}%\\\n\r\t\0\x1b\x9b\u202e\udce9é名"), min_size=1, max_size=12)
_numbers = st.integers(-3, 40) | st.sampled_from([-(2**63), 2**63])
_sizes = st.lists(_numbers, max_size=4).map(tuple)
_word, _number = st.none() | _words, st.none() | _numbers
_frames = st.builds(Frame, _words, _numbers, _words, _number, _number, _number, _word)
tensors = st.builds(TensorInfo, _words, _numbers, _sizes, _sizes, _numbers, _numbers, _words)
findings = st.builds(
    Finding,
    kind=st.sampled_from(sorted(KINDS)),
    severity=st.sampled_from(["error", "warning", "note"]),
    message=_words,
    count=st.integers(1, 5),
    culprit=st.none() | _frames,
    callers=st.lists(_frames, max_size=2),
    native=st.none() | st.builds(NativeFrame, _word, _word, _number, _word, _number),
    tensor=st.none() | tensors,
    access=st.none() | st.builds(Access, _words, _number, _number),
    story=st.lists(st.builds(Step, _words, _frames, _words), max_size=3),
    notes=st.lists(_words, max_size=2),
    libraries=st.lists(_words, max_size=2),
    pid=_number,
    rank=_number,
    **dict.fromkeys(["label", "operator", "function", "picture", "help", "rule", "symbol", "host"], _word),
)
