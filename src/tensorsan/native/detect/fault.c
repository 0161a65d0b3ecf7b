#include "detect/fault.h"

#include <errno.h>
#include <execinfo.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/pages.h"
#include "base/process.h"
#include "call/addresses.h"
#include "call/escapes.h"
#include "call/operands.h"
#include "call/operators.h"
#include "detect/heap/padding.h"
#include "detect/lookahead.h"
#include "detect/parking.h"
#include "log/events.h"
#include "log/records.h"
#include "log/verdict.h"
#include "memory/unmapped.h"
#include "os/confine.h"
#include "os/libraries.h"
#include "os/signals.h"
#include "os/stack.h"

#define NATIVE_FRAMES 24
#define HANDLER_FRAMES 40 /* Ours and a crash reporter's, which lie on top of those. */
#define MAX_SUSPECTS 24   /* Of a call's operands. The blocks that it made may double that. */

typedef struct {
  char *address, *instruction;
  Access access;
  bool foreseen; /* It is a write that a read leads up to. */
  const uint64_t *registers;
  int register_count;
} Fault;

/* The thread that is recording a fault. The others wait their turn. */
static _Atomic pid_t recording;

/* gVisor and QEMU do not say whether it was a write. */
static Fault read_fault(const siginfo_t *info, const ucontext_t *context) {
  const mcontext_t *machine = &context->uc_mcontext;
  Fault fault = {.address = info->si_addr, .access = ACCESS_UNKNOWN};
#if defined(__x86_64__)
  if (machine->gregs[REG_TRAPNO])
    fault.access = machine->gregs[REG_TRAPNO] == 14 && machine->gregs[REG_ERR] & 2 ? ACCESS_WRITE : ACCESS_READ;
  fault.instruction = (char *)machine->gregs[REG_RIP];
  fault.registers = (const uint64_t *)machine->gregs;
  fault.register_count = REG_RSP;
#else
  /* The syndrome register is in one of the records after the general registers. Bit 6 of a data abort is "write". */
  for (const uint32_t *record = (const uint32_t *)machine->__reserved; record[0] && record[1]; record += record[1] / 4)
    if (record[0] == 0x45535201)
      fault.access = (record[2] >> 27) == 0x12 && record[2] & 0x40 ? ACCESS_WRITE : ACCESS_READ;
  fault.instruction = (char *)machine->pc;
  fault.registers = (const uint64_t *)machine->regs;
  fault.register_count = 31;
#endif
  return fault;
}

static const Operand *input_in(const Call *call, const Block *block) {
  for (int i = 0; block && i < call->inputs.count; i++) {
    const Operand *input = &call->inputs.items[i];
    if (input->block.block == block || input->view.base == block->data) return input;
  }
  return NULL;
}

static bool call_involves(const Call *call, const Block *block) {
  return input_in(call, block) || (block && block->allocation.made_in == call->serial);
}

/* A worker of OpenMP or of another pool has no Python frames: it works for a thread that waits in a call. */
static Thread *owner_of(const Block *block) {
  if (frame_current()) return thread_current();
  Thread *best = NULL;
  uint64_t best_score = 0;
  for (Thread *thread = threads_first(); thread; thread = thread->next) {
    if (!thread->in_use || !thread->python || (!thread->depth && !options.light)) continue;
    uint64_t score = thread->active_at + 1;
    if (thread->depth) score |= (uint64_t)1 << (call_involves(call_top(thread), block) ? 63 : 62);
    if (score > best_score) {
      best = thread;
      best_score = score;
    }
  }
  return best ? best : thread_if_known();
}

/* These kernels load a whole last vector and ignore the surplus, and their users cannot help it. */
static bool reads_whole_vectors(const Fault *fault, Thread *owner) {
  static const char *const libraries[] = {"openblas", "libblis", "libmkl", "libdnnl", "libarm_compute", "XNNPACK"};
  static const char *const functions[] = {"mkl_", "xnn_", "pytorch_q8", "nnp_"};
  static const char *const operators[] = {"quantized::", "prepacked::", "onednn::", "mkldnn", "_nnpack"};
  static char *_Atomic known[64]; /* A kernel does it in every call, and finding its name is slow. */
  char *_Atomic *slot = SLOT(known, fault->instruction);
  if (*slot && *slot == fault->instruction) return true;
  const Call *call = owner ? call_top(owner) : NULL;
  if (call && call->is_generated) return call->has_masked_loads && fault->address == page_start(fault->address);
  for (size_t i = 0; i < COUNT(operators); i++)
    if (call && call->kind == CALL_OPERATOR && strstr(call->name, operators[i])) return true;
  CodePlace place = code_find(fault->instruction);
  bool does = false;
  for (size_t i = 0; i < COUNT(libraries); i++) does |= place.library && strstr(place.library, libraries[i]);
  for (size_t i = 0; i < COUNT(functions); i++) does |= place.symbol && starts_with(place.symbol, functions[i]);
  if (does) *slot = fault->instruction;
  return does;
}

/* Opens the guard page for reading until the call ends, if this is such a read. */
static bool allow_vector_overread(const Fault *fault, Block *block, Thread *owner) {
  if (fault->access == ACCESS_WRITE || !block || block->status != BLOCK_LIVE) return false;
  if ((size_t)(fault->address - block->data - (ptrdiff_t)block->size) >= 2 * VECTOR_BYTES) return false;
  if (fault->access == ACCESS_UNKNOWN) { /* A write faults again in the same call, although the page is open. */
    static _Atomic uint64_t last;
    uint64_t this = mix(mix_pointer(mix_pointer(block->allocation.id, fault->address), fault->instruction),
                        owner ? owner->calls : 0);
    if (atomic_exchange(&last, this) == this) return false;
  }
  if (!reads_whole_vectors(fault, owner) || !arena_open_guard(block, fault->address)) return false;
  unchecked("some reads just past a tensor's end", "BLAS and similar kernels read whole vectors there by design");
  return true;
}

/* What a FaultEvent points to. Only the thread that is recording uses it, and a signal's stack may be small. */
static struct {
  const void *native[NATIVE_FRAMES];
  SuspectRecord suspects[2 * MAX_SUSPECTS + RECENT_ESCAPES];
  OperandRecord operands[MAX_FOREIGN_OPERANDS];
} lists;

static void add_native_stack(EvidenceEvent *event, const Fault *fault) {
  void *frames[HANDLER_FRAMES + NATIVE_FRAMES];
  /* The unwinder reads the instruction, which a jump to a bad address does not have. */
  int count = fault->instruction == fault->address ? 0 : stack_trim(frames, backtrace(frames, COUNT(frames))),
      first = 0;
  while (first < count && frames[first] != fault->instruction) first++;
  lists.native[event->native.count++] = fault->instruction;
  for (int i = first + 1; i < MIN(count, first + NATIVE_FRAMES); i++)
    lists.native[event->native.count++] = (char *)frames[i] - 1;
}

static void add_suspect(FaultEvent *event, const Fault *fault, const Block *block, bool may_write) {
  if (!block) return;
  SuspectRecord *suspect = &lists.suspects[event->suspects.count++];
  *suspect = (SuspectRecord){.block = block_record(block), .may_write = may_write};
  for (int i = 0; i < fault->register_count; i++)
    suspect->in_register |= fault->registers[i] - (uintptr_t)block->data <= block->size;
}

/* The memory that the access may have been meant for. */
static void add_call(FaultEvent *event, const Fault *fault, const Call *call) {
  FOR_HOST_OPERANDS (operand, &call->inputs) {
    bool is_touched = operand->use != USE_METADATA || call->op->flags & OPERATOR_GROWS;
    if (is_touched && event->suspects.count < MAX_SUSPECTS)
      add_suspect(event, fault, block_if_live(operand->block), operand->may_write);
    if (call->kind == CALL_FOREIGN) lists.operands[event->operands.count++] = operand_record(operand);
  }
  const Block *block;
  for (size_t i = 0; event->suspects.count < 2 * MAX_SUSPECTS && (block = arena_block(i)); i++)
    if (block->status == BLOCK_LIVE && block->allocation.made_in == call->serial)
      add_suspect(event, fault, block, true);
  const Operand *outside = operands_first_outside(call);
  FOR_HOST_OPERANDS (operand, &call->inputs)
    if (outside && !operand->block.block && span_holds(view_span(&operand->view), fault->address)) outside = operand;
  if (outside) event->unguarded = &outside->view;
}

/* An overrun of malloc's memory may run on to the end of the heap, or leave pointers there that lead nowhere. */
static bool comes_of_heap_overrun(const Fault *fault, Thread *owner) {
  return padding_explain_crash(owner, (const void *[]){fault->instruction}, fault->access == ACCESS_WRITE);
}

static void record(const Fault *fault, const siginfo_t *info, Block *block, Thread *owner) {
  if (!block && comes_of_heap_overrun(fault, owner)) return;
  FaultEvent event = {
      .worker = owner != thread_if_known(),
      .block = block_record(block),
      .address = fault->address,
      .write = fault->access == ACCESS_WRITE,
      .read_or_write = fault->access == ACCESS_UNKNOWN,
      .foreseen = fault->foreseen,
      .bus = info->si_signo == SIGBUS,
      .no_address = info->si_code == SI_KERNEL,
      .protected_ = info->si_signo == SIGSEGV && info->si_code == SEGV_ACCERR,
      .by_sandbox = confine_was_shared(fault->address),
      .suspects.items = lists.suspects,
      .misfit = owner ? escape_misfit(owner) : NULL,
      .operands.items = lists.operands,
      .unmapped = unmapped_find(fault->address),
  };
  uint64_t variant = event.write + 2u * event.block.is_set + 4u * event.block.live;
  Call *call = owner ? call_top(owner) : NULL;
  if (call) call_focus(call, event.write ? NULL : input_in(call, block));
  if (!event_begin(owner, &FaultEvent_schema, &event, variant)) return;
  event.whole_vectors = is_sandboxed && !event.write && reads_whole_vectors(fault, owner);
  if (call) add_call(&event, fault, call);
  for (int i = 0; owner && (!call || call->kind == CALL_FOREIGN) && i < RECENT_ESCAPES; i++)
    add_suspect(&event, fault, block_if_live(escape_recent(owner, i)), false);
  if (!block) event.truncated.view = address_find_truncated(fault->address, &event.truncated.escaped);
  event.truncated.is_set = event.truncated.view;
  record_write_fields(&FaultEvent_schema, &event);

  /* Unwinding a damaged stack may fault, and then the record ends with what it has so far. */
  EvidenceEvent rest = {.native.items = lists.native};
  add_native_stack(&rest, fault);
  event_end(&EvidenceEvent_schema, &rest);
}

/* Finds out what the system has not told, and whether a read leads to a write. The sandbox that does so returns too. */
static void look_ahead(Fault *fault, const Block *block, const Thread *owner, ucontext_t *context) {
  bool is_overread = block ? block->status == BLOCK_LIVE : is_sandboxed;
  if (fault->access == ACCESS_WRITE || (fault->access == ACCESS_READ && !is_overread)) return;
  Lookahead seen = lookahead_find_write(fault->address, fault->instruction, owner, &context->uc_sigmask);
  if (seen.has_begun && fault->access == ACCESS_UNKNOWN) fault->access = seen.is_first ? ACCESS_WRITE : ACCESS_READ;
  if (seen.written && !seen.is_first && is_overread && (is_sandboxed || arena_find(seen.written))) {
    fault->address = seen.written;
    fault->access = ACCESS_WRITE;
    fault->foreseen = true;
  }
}

static void begin_recording(void) {
  for (pid_t nobody = 0; !atomic_compare_exchange_strong(&recording, &nobody, own_thread_id()); nobody = 0) {
    if (verdict_is_stopping()) verdict_stop(NULL);
    sched_yield();
  }
}

/* Returns the Python thread that it was recorded for. */
static Thread *record_for_owner(const Fault *fault, const siginfo_t *info, Thread *owner) {
  bool is_other = owner && owner != thread_if_known();
  if (is_other && !parking_hold(owner)) owner = thread_if_known();
  record(fault, info, arena_find(fault->address), owner);
  if (is_other) parking_release();
  return owner;
}

/* The program's handler is ending the process, so the fault that it was given is a finding after all. */
static void stop_if_in_handler(void) {
  const Passing *passing = signals_unfinished();
  if (!passing || passing->info->si_code <= 0 || is_asleep || verdict_is_stopping()) return;
  pthread_sigmask(SIG_SETMASK, &((ucontext_t *)passing->context)->uc_sigmask, NULL);
  Fault fault = read_fault(passing->info, passing->context);
  Thread *owner = owner_of(arena_find(fault.address));
  if (!passing->is_recorded) {
    begin_recording();
    owner = record_for_owner(&fault, passing->info, owner);
  }
  verdict_stop(owner);
}

static void end_recording(void) { recording = 0; }

static void judge(Fault fault, siginfo_t *info, ucontext_t *context, bool may_pass_on) {
  Block *block = arena_find(fault.address);
  Thread *owner = owner_of(block);
  if (allow_vector_overread(&fault, block, owner)) return;
  /* The program may have protected a live block's own pages. */
  may_pass_on &= !is_sandboxed && (!block || (block->status == BLOCK_LIVE && span_holds(block->body, fault.address)));
  /* A virtual machine faults on purpose. Its handler may leave by a long jump, so nothing is recorded beforehand. A
   * crash reporter ends the process, or takes itself off so that the fault comes again. */
  if (may_pass_on && signals_may_recover(info->si_signo) && signals_pass_on((Passing){info, context, false})) return;

  begin_recording();
  Fault worst = fault;
  bool has_address = info->si_signo == SIGSEGV && info->si_code != SI_KERNEL;
  if (has_address) look_ahead(&worst, block, owner, context);
  if (lookahead_is_child()) return;
  fault.access = worst.foreseen ? ACCESS_READ : worst.access;
  if (!worst.foreseen && fault.access == ACCESS_READ && allow_vector_overread(&fault, block, owner))
    return end_recording();
  owner = record_for_owner(&worst, info, owner);
  arena_close_guards();
  unmapped_release(fault.address);
  if (has_address && verdict_resume(owner, fault.address, worst.access == ACCESS_WRITE)) return end_recording();
  if (may_pass_on) signals_pass_on((Passing){info, context, true}); /* faulthandler has a traceback to print. */
  verdict_stop(owner);
}

static void on_signal(int number, siginfo_t *info, void *context) {
  int saved_errno = errno;
  Fault fault = read_fault(info, context);
  bool was_sent = info->si_code <= 0;
  if (parking_is_request(info)) {
    parking_wait();
  } else if (lookahead_is_child()) {
    lookahead_on_fault(fault.address, fault.instruction, fault.access);
  } else {
    if (!was_sent) padding_on_fault();
    stop_if_in_handler();
    if (verdict_is_stopping() || recording == own_thread_id() || (!was_sent && event_is_open())) verdict_stop(NULL);
    bool is_in_handler = signals_unfinished();
    if (!was_sent && (!is_asleep || arena_holds(fault.address))) /* Older blocks keep their guards. */
      judge(fault, info, context, !is_in_handler);
    else if (is_in_handler || !signals_pass_on((Passing){info, context, false}))
      signals_default(number);
  }
  errno = saved_errno;
}

AFTER_FORK { end_recording(); }

void fault_install(void) { signals_install(on_signal, stop_if_in_handler); }
