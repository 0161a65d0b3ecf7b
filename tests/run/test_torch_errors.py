"""torch's own errors are explained if they get out, and are no finding if the program catches them."""

import pytest
from support.programs import plain, sanitized, write

HEAD = """\
import atexit, os, sys, traceback
import torch, torch.nn.functional as F
from torch import tensor
x = torch.ones(3, 4)

def dies(function):
    # As a script that ends with the error, without another import of torch.
    if os.fork():
        return os.wait()
    try:
        function()
    except Exception as error:
        sys.last_value = error
    atexit._run_exitfuncs()
    os._exit(0)

"""
INDICES = {
    "F.cross_entropy(x, tensor([-100, 7, 1]))": "target[1] = 7, but the scores, a float32[3, 4] tensor, have 4 classes",
    "F.nll_loss(x.view(1, 3, 2, 2), tensor([[[0, 1], [255, 3]]]))": "target[0, 1, 0] = 255",
    "F.embedding(tensor([[0, 1], [3, 2]]), x)": "indices[1, 0] = 3, but the table, a float32[3, 4] tensor, has 3 rows",
    "F.embedding_bag(tensor([[0, 5]]), x)": "] = 5, but the table",
    "F.one_hot(tensor([0, 4]), 4)": "tensor[1] = 4, but num_classes is 4",
    "x[:, tensor([-4, -5])]": "index[1] = -5, but dimension 1 of a float32[3, 4] tensor has 4 elements",
    "x.view(3, 2, 2)[x[:, :2] > 0, tensor([2])]": "index[0] = 2, but dimension 2",
    "x.clone().index_put_([tensor([3])], tensor(1.0))": "index[0] = 3, but dimension 0",
    "x.gather(-1, tensor([[0], [4]]))": "index[1, 0] = 4, but dimension 1",
    "x.scatter_add(0, tensor([[0, -1]]), x)": "index[0, 1] = -1",
    "x.index_select(1, tensor([9]))": "index[0] = 9",
    "x.index_add(0, tensor([0, 1, 3]), x)": "index[2] = 3",
    "x.take(tensor([12]))": "index[0] = 12, but a float32[3, 4] tensor has 12 elements",
    "x.scatter(0, tensor([[255], [0]]).expand(2, 4), x)": "index[0, 0] = 255",
    "x[tensor([-(2**63)])]": "index[0] = -9223372036854775808",
}
SAVED = """
def in_place():
    hidden = torch.ones(3, requires_grad=True).sigmoid()
    hidden += 1  # CULPRIT
    hidden *= 2
    hidden.sum().backward()
dies(in_place)

def percent(shares):
    shares.mul_(100)  # CULPRIT
def through_an_alias():
    weights = torch.ones(3, requires_grad=True).softmax(0)
    percent(weights.detach())
    weights.sum().backward()
dies(through_an_alias)

def step_between_forward_and_backward():
    critic = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(critic.parameters(), 0.1)
    kept = critic(x).sum()
    critic(x).sum().backward()
    optimizer.step()  # CULPRIT
    critic(x)
    kept.backward()
dies(step_between_forward_and_backward)

def caught_at_the_same_line_before():
    for row in (5, 6, 7):
        try:
            x[tensor([row])]  # CULPRIT
        except IndexError:
            if row == 7:
                raise
dies(caught_at_the_same_line_before)

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, item):
        rows = tensor([0, item])
        return x[rows]  # CULPRIT
dies(lambda: list(torch.utils.data.DataLoader(Rows(), num_workers=1)))
"""


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """By the source of their lines."""
    folder = tmp_path_factory.mktemp("errors")
    source = HEAD + "".join(f"dies(lambda: {call})\n" for call in INDICES) + SAVED
    run = sanitized(folder, "--keep-going", write(folder, source))
    assert len(run.report["findings"]) == len(INDICES) + SAVED.count("CULPRIT"), run.err
    return {
        finding["culprit"]["source"].strip().removesuffix("  # CULPRIT"): finding for finding in run.report["findings"]
    }


@pytest.mark.xdist_group("torch-errors")
class TestUncaught:
    @pytest.mark.parametrize("call", INDICES)
    def test_the_index_and_its_place(self, findings, call):
        finding = findings[f"dies(lambda: {call})"]
        assert finding["kind"] == "index-out-of-range" and INDICES[call] in finding["message"]

    def test_help_follows_the_value(self, findings):
        helps = [findings[f"dies(lambda: {call})"]["help"] for call in INDICES]
        assert "ignore_index=255" in helps[1] and "padding" in helps[9] and "NaN" in helps[-1]
        assert "255 means 'no label'" in helps[-2]

    def test_an_expanded_index_counts_once(self, findings):
        assert not findings[f"dies(lambda: {list(INDICES)[-2]})"].get("notes")

    def test_a_change_through_an_alias(self, findings):
        finding = findings["shares.mul_(100)"]
        assert "`shares` shares its memory with `weights`" in finding["notes"][0] and "call `mul`" in finding["help"]

    def test_the_first_change_to_a_saved_tensor(self, findings):
        finding = findings["hidden += 1"]
        assert (finding["kind"], finding["tensor"]["name"]) == ("undeclared-mutation", "hidden")
        assert [step["role"] for step in finding["story"]] == ["saved", "used"]
        assert "`hidden = hidden + ...`" in finding["help"] and not finding.get("notes")

    def test_a_weight_that_two_graphs_have_saved(self, findings):
        finding = findings["optimizer.step()"]
        assert finding["tensor"]["name"] == "1.weight" and "before this step" in finding["help"]
        assert finding["story"][0]["frame"]["source"].strip() == "kept = critic(x).sum()"

    def test_the_value_is_that_of_the_error_which_got_out(self, findings):
        finding = findings["x[tensor([row])]"]
        assert "index[0] = 7" in finding["message"] and finding["count"] == 1

    def test_in_a_worker(self, findings):
        assert "index[1] = 3" in findings["return x[rows]"]["message"]
        assert findings["return x[rows]"]["tensor"]["name"] == "rows"


def test_caught_errors_are_no_findings_even_if_another_ends_the_program(tmp_path):
    source = """
        import torch
        x = torch.ones(3, requires_grad=True)
        for row in range(3, 200):
            try:
                x[torch.tensor([row])]
            except IndexError:
                pass
        try:
            x.exp().add_(1).sum().backward()
        except RuntimeError:
            print("caught")
        try:
            x.gather(0, torch.tensor([3]))
        except RuntimeError:
            [][0]
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    assert (run.code, run.out, run.report["findings"], run.unchecked) == (1, "caught\n", [], "")


def test_an_error_that_ends_only_a_thread_is_a_note(tmp_path):
    source = """
        import threading, torch
        def pick(row):
            torch.ones(2)[torch.tensor([row])]
        def in_thread(row):
            thread = threading.Thread(target=pick, args=[row])
            thread.start()
            thread.join()
        print(threading.excepthook is threading.__excepthook__)
        in_thread(5)
        threading.excepthook = lambda _: print("handled")
        in_thread(6)
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    assert (run.code, run.out, run.places) == (0, "True\nhandled\n", [("index-out-of-range", 3)])
    [finding] = run.report["findings"]
    assert (finding["severity"], finding["count"]) == ("note", 1) and "index[0] = 5" in finding["message"]
    assert "Exception in thread" in run.err and "IndexError: index 5" in run.err


def test_the_traceback_stays_and_the_finding_follows(tmp_path):
    source = (
        "import torch\nlabels = torch.tensor([0, 7])\ntorch.nn.functional.cross_entropy(torch.ones(2, 4), labels)\n"
    )
    run = sanitized(tmp_path, write(tmp_path, source))
    assert (run.code, run.places) == (66, [("index-out-of-range", 3)])
    assert run.err.index("IndexError: Target 7") < run.err.index("error[index-out-of-range]")


def test_under_enable_and_pytest(tmp_path):
    source = """
        import tensorsan, threading, torch
        tensorsan.enable()
        thread = threading.Thread(target=lambda: torch.ones(2)[torch.tensor([3])])
        thread.start()
        thread.join()
        torch.ones(2)[torch.tensor([2])]
    """
    run = plain(tmp_path, write(tmp_path, source))
    assert run.code == 1 and "error[index-out-of-range]: aten::index was given index[0] = 2" in run.err
    assert "note[index-out-of-range]: aten::index was given index[0] = 3" in run.err
    tests = """
        import pytest, torch
        def pick(row):
            return torch.ones(2)[torch.tensor([row])]
        def test_caught():
            with pytest.raises(IndexError):
                pick(3)
        @pytest.mark.xfail(raises=IndexError)
        def test_expected():
            pick(4)
        def test_uncaught():
            pick(5)
    """
    run = plain(tmp_path, "-m", "pytest", "--tensorsan", write(tmp_path, tests, "test_rows.py"))
    assert "1 failed, 1 passed, 1 xfailed" in run.out and "index[0] = 5" in run.out and "index[0] = 4" not in run.out


@pytest.mark.parametrize(
    ("made", "use"),
    [
        ("torch.zeros(1) / 0", "x[bad.long()]"),
        ("torch.from_numpy(numpy.float32([1, 'nan']))", "x[bad.long()]"),
        ("torch.zeros(1) / 0", "ctypes.memset(x.data_ptr() + 4 * int(bad.int().clamp(12, 12)), 0, 8192)"),
    ],
)
def test_nan_finds_where_a_bad_index_began_as_the_help_says(tmp_path, made, use):
    source = f"import ctypes, numpy, torch\nx = torch.ones(3, 4)\nbad = {made}\n{use}\n"
    run = sanitized(tmp_path, "--nan", write(tmp_path, source))
    lines = {(each["kind"] == "non-finite", each["culprit"]["line"]) for each in run.report["findings"]}
    assert (run.code, lines) == (66, {(True, 3), (False, 4)}), run.err
