#include "cuda/detect/mutation.h"

#include "cuda/log/report.h"
#include "cuda/memory/escapes.h"

namespace tensorsan::mutation {
namespace {

struct Baseline {
  size_t operand, job;
  std::optional<kernels::Word> digest = {};  // Once the job has run.
};

struct Baselines : std::vector<Baseline> {};

void give_up(const char* why) { unchecked("undeclared-mutation in some CUDA calls", why); }

bool has_writable_alias(const ForeignCall& call, const BlockOperand& operand) {
  return any_of(call.operands, [&](const BlockOperand& other) {
    return !operand_is_read_only(&other) && !other.is_address() &&
           range_of(other.view).overlaps(range_of(operand.view));
  });
}

void report_change(const BlockOperand& operand, const Launch* launch) {
  MutatedOperandEvent event = {};
  event.block = record_of(operand.owner.get());
  event.operand = operand_record(&operand);
  report(MutatedOperandEvent_schema, event, launch);
}

}  // namespace

Place writer_of(Place place, const Launch* launch) {
  if (launch && place.call && !strcmp(place.call, TRITON_LAUNCHER)) place.call = launch->name;
  return place;
}

void prepare(ForeignCall& call, size_t index, Batch& batch, bool is_idle) {
  const BlockOperand& operand = call.operands[index];
  if (!operand_is_read_only(&operand)) return;
  if (!is_idle) return give_up(kOtherWork);
  call.attached<Baselines>().push_back({index, batch.add(kernels::kDigest, bytes_of(operand.view))});
}

void settle(ForeignCall& call, const Batch& batch, bool has_run) {
  auto& baselines = call.attached<Baselines>();
  if (!has_run) return erase_if(baselines, [](const Baseline& baseline) { return !baseline.digest; });
  for (Baseline& baseline : baselines)
    if (!baseline.digest) baseline.digest = batch[baseline.job].sum;
}

void check(const ForeignCall& call, int device) {
  Batch batch(device);
  std::vector<Baseline> checked;
  for (const Baseline& baseline : call.attached<Baselines>()) {
    const BlockOperand& operand = call.operands[baseline.operand];
    if (!operand.is_live_on(device)) continue;
    if (operand.owner->shared)
      give_up("another process has the same storage");
    else if (!has_writable_alias(call, operand))
      checked.push_back({baseline.operand, batch.add(kernels::kDigest, bytes_of(operand.view)), baseline.digest});
  }
  if (checked.empty() || !batch.run()) return;
  if (!call.exclusivity.holds()) return give_up(kOtherThread);
  for (const Baseline& baseline : checked) {
    if (batch[baseline.job].sum == baseline.digest) continue;
    report_change(call.operands[baseline.operand], call.launch_or_null());
  }
}

void skip(const ForeignCall& call, const char* why) {
  if (!call.attached<Baselines>().empty()) give_up(why);
}

}  // namespace tensorsan::mutation

namespace tensorsan {

struct LateMutations::Change {
  size_t index;
  BlockOperand operand;
  bool is_read_only;
  uint64_t newest_save;
  Launch launch;
  Changer writer;
};

namespace {

constexpr size_t kPieceBytes = 256 * KIB;

struct SharedChanges : LateMutations::Changes {};

// The outermost call that has a saved tensor answers for it.
bool is_given_to(const ForeignCall* call, const BlockOperand& operand) {
  const auto is_same = [&](const BlockOperand& other) { return view_equal(&other.view, &operand.view); };
  return call && (any_of(call->operands, is_same) || is_given_to(call->outer, operand));
}

void note_unmeasured(const View& view, uint64_t newest_save) {
  if (newest_save) unlocked([&] { core->saved_note_unmeasured(&view, newest_save); });
}

std::optional<kernels::Elements> piece_of(const View& view, uint64_t turn) {
  const Range all = range_of(view);
  if (dense_bytes(view) <= kPieceBytes) return bytes_of(view);
  mutation::give_up("after a kernel's first launches, each hashes only 256 KiB of an argument");
  if (!view_is_solid(&view)) return std::nullopt;
  const Address start = all.start + turn % ((all.bytes() + kPieceBytes - 1) / kPieceBytes) * kPieceBytes;
  return elements_of(all.within({start, start + kPieceBytes}));
}

}  // namespace

void LateMutations::prepare(const ForeignCall& call, size_t index, Batch& batch, uint64_t turn, const char* obstacle) {
  const BlockOperand operand = call.operands[index];
  const bool is_read_only = operand_is_read_only(&operand) && !mutation::has_writable_alias(call, operand);
  // The core's lock comes before ours.
  const uint64_t newest_save =
      is_given_to(call.outer, operand) ? 0 : unlocked([&] { return core->saved_newest(&operand.view); });
  if ((!is_read_only && !newest_save) || !operand.owner->live()) return;
  if (operand.owner->shared) obstacle = "another process has the same storage";
  if (obstacle) mutation::give_up(obstacle);
  const auto elements = obstacle ? std::nullopt : piece_of(operand.view, turn);
  if (!elements) return note_unmeasured(operand.view, newest_save);
  Changes& changes = call.attached<SharedChanges>();
  if (!changes) changes = std::make_shared<std::vector<Change>>();
  pieces_.push_back(
      {index, operand, is_read_only, newest_save, changes, *elements, batch.add(kernels::kDigest, *elements)});
}

void LateMutations::search(Batch& batch) {
  for (Piece& piece : pieces_)
    if (piece.operand.owner->live()) piece.after = batch.add(kernels::kDigest, piece.elements);
}

void LateMutations::conclude(const Jobs& before, const Jobs& after, const Launch& launch, Changer writer) {
  const auto has_changed = [&](const Piece& piece) {
    return piece.after && before[piece.before].sum != after[*piece.after].sum;
  };
  for (const Piece& piece : pieces_) {
    const auto is_known = [&](const Change& change) { return change.index == piece.index; };
    if (has_changed(piece) && none_of(*piece.changes, is_known))
      piece.changes->push_back({piece.index, piece.operand, piece.is_read_only, piece.newest_save, launch, writer});
  }
  // This gives up the lock, after which another thread may judge the changes.
  for (const Piece& piece : pieces_)
    if (!has_changed(piece) && dense_bytes(piece.operand.view) > kPieceBytes)
      note_unmeasured(piece.operand.view, piece.newest_save);
}

void LateMutations::note_unchecked(const Launch& launch) {
  for (const Pointer& pointer : launch.pointers)
    if (const View whole = pointer.is_live() ? views_of(*pointer.block).whole : View{}; whole.dtype)
      note_unmeasured(whole, UINT64_MAX);
}

void LateMutations::skip(const char* why) const {
  if (!pieces_.empty()) mutation::give_up(why);
  for (const Piece& piece : pieces_) note_unmeasured(piece.operand.view, piece.newest_save);
}

void LateMutations::note_writer(ForeignCall* call, const Block& block) {
  for (; call; call = call->outer)
    for (BlockOperand& operand : call->operands)
      if (operand.owner.get() == &block) operand.writers = std::min(operand.writers + 1, 2);
}

// A call may change an operand and then put it right. So only a change by its only writer is proof.
std::function<bool()> LateMutations::end_call(const ForeignCall& call) {
  const Changes changes = call.attached<SharedChanges>();
  if (!changes) return nullptr;
  std::vector<int> writers;
  for (const BlockOperand& operand : call.operands) writers.push_back(operand.writers);
  return [changes, writers] {
    const char* doubt = nullptr;
    // Two operands may be parts of one saved tensor.
    const auto is_blamed = [&](const Change& change) {
      return &*find_if(*changes, [&](const Change& each) { return each.newest_save == change.newest_save; }) != &change;
    };
    for (const Change& change : *changes) {
      if (writers[change.index] > 1) {
        doubt = "a call that was not waited for changed an argument, and may have restored it";
        note_unmeasured(change.operand.view, change.newest_save);
        continue;
      }
      if (change.is_read_only) mutation::report_change(change.operand, &change.launch);
      const auto note = [&] {
        return core->saved_note_change(&change.operand.view, change.newest_save, change.writer);
      };
      if (change.newest_save && !is_blamed(change) && !unlocked(note))
        doubt = "a launch changed a saved tensor, but that was known too late, or may have been undone";
    }
    if (doubt) mutation::give_up(doubt);
    return !doubt;
  };
}

}  // namespace tensorsan
