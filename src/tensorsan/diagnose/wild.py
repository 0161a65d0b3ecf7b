"""wild-access: a bad address that belongs to no tensor that tensorsan guards."""

from __future__ import annotations

from tensorsan.diagnose.scene import Scene, frame_of
from tensorsan.finding import Access, Finding, Step
from tensorsan.geometry import View
from tensorsan.grammar import article

NULL_PAGE = 1 << 16


def from_fault(scene: Scene) -> Finding:
    event, address = scene.event, scene.event["address"]
    verb = "wrote to" if event.get("write") else "accessed" if event.get("read_or_write") else "read"
    did = f"{scene.subject} {verb}"
    views = [
        View.of(fields)
        for fields in [*(a["view"] for a in event.get("arguments", [])), event.get("outsider")]
        if fields
    ]
    view = next((view for view in views if address in view.storage), None)
    what = article(f"{view} tensor") if view else "memory"
    story = []
    if event.get("bus"):
        message = f"{did} {what} whose mapped file no longer has those bytes"
        advice = (
            "`.clone()` mapped tensors before their file is rewritten; for shared memory, see whether /dev/shm is full"
        )
    elif event.get("no_address"):
        message = f"{scene.subject} used an address that is impossible or wrongly aligned"
        advice = "look for an index or a pointer that holds garbage, or for a kernel that needs aligned data"
    elif "truncated" in event:
        view = View.of(event["truncated"]["view"])
        message = f"{did} {article(view)} tensor's address cut to 32 bits"
        advice = "declare `argtypes` with `ctypes.c_void_p`, or pass `ctypes.c_void_p(address)`: a bare int is a C int"
        if exposed := frame_of(event["truncated"].get("exposed")):
            story = [Step("exposed", exposed, f"the address was {view.data:#x} here")]
    elif address < NULL_PAGE:
        message = f"{did} a null pointer"
        advice = "look for an argument that is None or empty, or a tensor on another device or the meta device"
    elif event.get("protected") and event.get("write"):
        message = f"{did} {what} that is read-only"
        advice = "`.clone()` a tensor that comes from `bytes` or a read-only mapping before writing to it"
    elif view:
        message = f"{did} {what} whose memory is no longer mapped"
        advice = "`.clone()` the tensor before the mapping or buffer that it borrows is closed"
    else:
        message = f"{did} an address at which there is no memory"
        advice = "check the pointers and indices that the call is given, and the types that it is declared with"
    access = None if event.get("no_address") else Access(f"address {address:#x}")
    return scene.finding(
        "wild-access", message, label="in this call", tensor=view and view.info, access=access, story=story, help=advice
    )
