#include "events.h"
#include "fault.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "addresses.h"
#include "boundary.h"
#include "lookahead.h"
#include "sandbox.h"
#include "signals.h"
#include "verdict.h"

#define NATIVE_FRAMES 24
#define VECTOR_BYTES 64

typedef struct {
  char *address, *instruction;
  bool write, foreseen; /* The second is for a write that a read leads up to. */
  const uint64_t *registers;
  int register_count;
} Fault;

static Fault read_fault(const siginfo_t *info, const ucontext_t *context) {
  const mcontext_t *machine = &context->uc_mcontext;
#if defined(__x86_64__)
  bool write = machine->gregs[REG_TRAPNO] == 14 && machine->gregs[REG_ERR] & 2;
  return (Fault){info->si_addr, (char *)machine->gregs[REG_RIP],  write,
                 false,         (const uint64_t *)machine->gregs, REG_RSP};
#else
  /* The syndrome register is in one of the records after the general registers. Bit 6 of a data abort is "write". */
  bool write = false;
  for (const uint32_t *record = (const uint32_t *)machine->__reserved; record[0] && record[1]; record += record[1] / 4)
    if (record[0] == 0x45535201) write = (record[2] >> 27) == 0x12 && record[2] & 0x40;
  return (Fault){info->si_addr, (char *)machine->pc, write, false, (const uint64_t *)machine->regs, 31};
#endif
}

static bool call_involves(const Call *call, const Block *block) {
  for (int i = 0; i < call->block_count; i++)
    if (call->blocks[i].block == block) return true;
  return block && block->life.made_in == call->serial;
}

/* A worker of OpenMP or of another pool has no Python frames: it works for a thread that waits in a call. */
static Thread *owner_of(const Block *block) {
  if (frame_current()) return thread_current();
  Thread *best = NULL;
  uint64_t best_score = 0;
  for (Thread *thread = threads_first(); thread; thread = thread->next) {
    if (!thread->in_use || !thread->state || (!thread->depth && !settings.light)) continue;
    uint64_t score = thread->active_at + 1;
    if (thread->depth) score |= (uint64_t)1 << (call_involves(call_top(thread), block) ? 63 : 62);
    if (score > best_score) best = thread, best_score = score;
  }
  return best ? best : thread_if_known();
}

/* These kernels load a whole last vector and ignore the surplus, and their users cannot help it. */
static bool is_vector_overread(const Fault *fault, const Block *block, Thread *owner) {
  static const char *const libraries[] = {"openblas", "libblis", "libmkl", "libdnnl", "libarm_compute", "XNNPACK"};
  static const char *const functions[] = {"mkl_", "xnn_", "pytorch_q8", "nnp_"};
  static const char *const operators[] = {"quantized::", "prepacked::", "onednn::", "mkldnn", "_nnpack"};
  if (fault->write || !block || block->state != BLOCK_LIVE) return false;
  if ((size_t)(fault->address - block->data - (ptrdiff_t)block->size) >= 2 * VECTOR_BYTES) return false;
  Dl_info info = {0};
  dladdr(fault->instruction, &info);
  const Call *call = owner ? call_top(owner) : NULL;
  for (size_t i = 0; i < COUNT(libraries); i++)
    if (info.dli_fname && strstr(info.dli_fname, libraries[i])) return true;
  for (size_t i = 0; i < COUNT(functions); i++)
    if (info.dli_sname && starts_with(info.dli_sname, functions[i])) return true;
  for (size_t i = 0; i < COUNT(operators); i++)
    if (call && call->kind == CALL_OPERATOR && strstr(call->name, operators[i])) return true;
  return false;
}

static void write_native_stack(const Fault *fault) {
  json_open("native", '[');
  event_code(NULL, fault->instruction);
  void *frames[NATIVE_FRAMES];
  /* The unwinder reads the instruction, which a jump to a bad address does not have. */
  int count = fault->instruction == fault->address ? 0 : backtrace(frames, NATIVE_FRAMES), first = 0;
  while (first < count && frames[first] != fault->instruction) first++;
  for (int i = first + 1; i < count; i++) event_code(NULL, (char *)frames[i] - 1);
  json_close(']');
}

static void write_suspect(const Fault *fault, const Block *block, bool written) {
  if (!block) return;
  bool in_register = false;
  for (int i = 0; i < fault->register_count; i++)
    in_register |= fault->registers[i] - (uintptr_t)block->data <= block->size;
  json_open(NULL, '{');
  event_block("block", block);
  json_flag("written", written);
  json_flag("in_register", in_register);
  json_close('}');
}

/* The blocks that the access may have been meant for. */
static void write_suspects(const Fault *fault, Thread *owner) {
  Call *call = owner ? call_top(owner) : NULL;
  json_open("suspects", '[');
  for (int i = 0; call && i < call->block_count; i++)
    write_suspect(fault, block_if_live(call->blocks[i]), call->written >> i & 1);
  const Block *block;
  for (size_t i = 0, written = 0; call && written < MAX_CALL_BLOCKS && (block = arena_block(i)); i++)
    if (block->state == BLOCK_LIVE && block->life.made_in == call->serial) write_suspect(fault, block, true), written++;
  for (int i = 0; owner && (!call || call->kind == CALL_FOREIGN) && i < RECENT_BLOCKS; i++)
    write_suspect(fault, block_if_live(owner->recent[i]), false);
  json_close(']');
  if (owner && owner->misfit_call == owner->foreign_calls && owner->misfit.dtype) event_view("misfit", &owner->misfit);
  if (call && call->has_outsider) event_view("outsider", &call->outsider);
  if (call && call->kind == CALL_FOREIGN && call->boundary) event_arguments(&call->boundary->arguments);
}

static void record(const Fault *fault, const siginfo_t *info, Block *block, Thread *owner) {
  uint64_t variant = fault->write + 2 * (block ? 1 + (block->state == BLOCK_LIVE) : 0);
  if (!event_begin_for(owner, "fault", variant, NULL)) return;
  json_address("address", fault->address);
  json_flag("write", fault->write);
  json_flag("foreseen", fault->foreseen);
  json_flag("bus", info->si_signo == SIGBUS);
  json_flag("no_address", info->si_code == SI_KERNEL);
  json_flag("protected", info->si_signo == SIGSEGV && info->si_code == SEGV_ACCERR);
  json_flag("worker", owner != thread_if_known());
  json_flag("by_sandbox", sandbox_caused(fault->address));
  event_block("block", block);
  write_suspects(fault, owner);
  if (!block) address_describe_truncated(fault->address);
  write_native_stack(fault);
  event_end();
}

static void on_signal(int number, siginfo_t *info, void *context) {
  static _Atomic pid_t recording, passing_on;
  pid_t own = (pid_t)syscall(SYS_gettid);
  int saved_errno = errno;
  Fault fault = read_fault(info, context);
  if (lookahead_is_copy()) return lookahead_on_fault(fault.address, fault.write);
  if (verdict_is_stopping() || recording == own || passing_on == own) verdict_stop(NULL);
  if (info->si_code <= 0 || settings.asleep) { /* It was sent, or is not ours to judge. */
    static _Atomic pid_t forwarding;
    bool handled = atomic_exchange(&forwarding, own) != own && signals_pass_on(number, info, context);
    forwarding = 0;
    if (!handled) signals_default(number);
    errno = saved_errno;
    return;
  }

  Block *block = arena_find(fault.address);
  Thread *owner = owner_of(block);
  if (is_vector_overread(&fault, block, owner)) {
    if (settings.sandboxed) _exit(0);
    pages_open(block->fence, page_start(fault.address), page_size);
    event_unchecked("some reads just past a tensor's end",
                    "BLAS and similar kernels read whole vectors there by design");
  } else {
    bool is_overread = number == SIGSEGV && !fault.write && (block ? block->state == BLOCK_LIVE : settings.sandboxed);
    char *written =
        is_overread ? lookahead_find_write(fault.address, owner, &((ucontext_t *)context)->uc_sigmask) : NULL;
    if (lookahead_is_copy()) return;
    Fault worst = fault;
    if (written && (settings.sandboxed || arena_find(written)))
      worst.address = written, worst.write = worst.foreseen = true;
    recording = own;
    record(&worst, info, arena_find(worst.address), owner);
    recording = 0;
    if (number != SIGSEGV || info->si_code == SI_KERNEL || !verdict_resume(owner, fault.address)) {
      /* A virtual machine in the process may fault on purpose, and faulthandler has a traceback to print. */
      passing_on = own;
      if (block || settings.sandboxed || !signals_pass_on(number, info, context)) verdict_stop(owner);
      passing_on = 0;
      event_retract();
    }
  }
  errno = saved_errno;
}

void fault_install(void) {
  void *frame;
  backtrace(&frame, 1); /* The first call loads the unwinder, which a signal handler must not do. */
  signals_install(on_signal);
}
