#include "scope.h"

#include <algorithm>
#include <set>
#include <utility>

#include "faults.h"
#include "report.h"
#include "torch_streams.h"
#include "unwritten.h"

namespace tensorsan {
namespace {

constexpr size_t kReach = kMiB;  // How far to look on each side of a view's first and last byte.
constexpr size_t kWindowsAtMost = 128, kExposuresKept = 16, kHandedAtMost = 512, kFreshKept = 32;

struct OpenCalls : std::vector<Scope*> {};

std::atomic<uint64_t> activity;
thread_local uint64_t own_activity, last_call_ended_at;
thread_local Scope* innermost;
thread_local std::vector<std::weak_ptr<Block>> exposed_for_next_call;

// A thread of some native library's own. torch's threads are in an operator or a step of backward when they launch.
bool is_worker() { return !core->python_thread() && !core->in_call(); }

void skip(const char* why) { unchecked("write-outside-view in some CUDA calls", why); }

void skip_comparisons(bool of_surroundings, bool of_arguments, const char* why) {
  if (of_surroundings) skip(why);
  if (of_arguments) unchecked("undeclared-mutation in some CUDA calls", why);
}

void describe_argument(Fields& fields, const Handed& handed, bool is_declared = false) {
  core->json_open("operand", '{');
  fields.number("position", handed.position)
      .number("has_extent", is_declared)
      .text("route", handed.is_address ? "address" : "tensor")
      .view("view", handed.view);
  core->json_close('}');
  fields.block("block", handed.block.get()).number("device", handed.block->device);
}

}  // namespace

void note_activity() {
  ++activity;
  ++own_activity;
}
void note_unchecked_activity() { ++activity; }

void note_foreign_activity() {
  if (!is_worker() || !Scope::responsible_thread()) note_activity();
}

Solitude::Solitude()
    : others_(activity - own_activity), alone_at_start_(!core->others_busy(Scope::responsible_thread())) {}
bool Solitude::holds() const { return alone_at_start_ && !core->light() && activity - own_activity == others_; }

void expose(const BlockPtr& block, const View& view, Place place) {
  block->exposed = place;
  note_exposed(block);
  if (exposed_for_next_call.size() < kFreshKept) exposed_for_next_call.push_back(block);
  if (!view.dtype) return;
  if (!block->whole.dtype && dense_bytes(view) == block->data.bytes() && is_dense(view)) block->whole = view;
  auto& known = block->exposures;
  known.erase(std::remove_if(known.begin(), known.end(), [&](const Exposure& e) { return view_equal(&e.view, &view); }),
              known.end());
  if (known.size() == kExposuresKept) {
    known.erase(known.begin());
    block->exposures_forgotten = true;
  }
  known.push_back({view, ++state.clock});
}

Scope::Scope(const void* key, const DeviceCall* call)
    : key_(key), outer_(innermost), thread_(core->python_thread()), since_(last_call_ended_at) {
  const StateLock lock;
  innermost = this;
  started_at_ = state.clock;
  place_ = call ? Place{call->site, call->name} : current_place();
  if (!call) return;
  immortal<OpenCalls>().push_back(this);
  ++state.open_calls;
  is_generated_ = call->is_generated;
  is_incomplete_ = call->is_incomplete;
  const auto fresh = std::move(exposed_for_next_call);
  std::vector<BlockPtr> of_unknown_views;
  for (const Operand* operand = call->operands; operand < call->operands + call->operand_count; ++operand) {
    const BlockPtr block = block_at(address_of(operand->view.data));
    if (!block || !block->live() || operand->condition == OPERAND_MISFIT) continue;
    const bool is_address = operand->form == FORM_ADDRESS;
    if (operand->is_inferred)
      of_unknown_views.push_back(block);
    else if (block->data.covers(range_of(operand->view)))
      add({block, operand->view, operand->position, operand->name, operand_is_read_only(operand), is_address});
    if (!is_address) expose(block, operand->view, place_);
  }
  for (const int64_t* number = call->numbers; number < call->numbers + call->number_count; ++number) {
    if (*number <= UINT32_MAX)
      numbers_.push_back(*number);
    else if (const BlockPtr block = block_at(*number); block && block->live())
      of_unknown_views.push_back(block);
  }
  for (const BlockPtr& block : of_unknown_views) add_unknown(block);
  exposed_for_next_call.clear();
  // Their addresses may travel in a way that we cannot read, to a launch that we cannot see.
  for (const auto& weak : fresh)
    if (const BlockPtr block = weak.lock(); block && block->live()) nearby_.push_back(block);
}

std::shared_ptr<Scope> Scope::open(const void* key, const DeviceCall* call) {
  const StateLock lock;
  const std::shared_ptr<Scope> scope(new Scope(key, call));
  return scope->self_ = scope;
}

void Scope::close() {
  const StateLock lock;
  const auto until_the_end = std::move(self_);
  innermost = std::exchange(outer_, nullptr);
  if (key_) --state.open_calls;
  // A call that had nothing to do with a GPU does not use up the addresses that were taken before it.
  if (last_launch_ || !handed_.empty()) last_call_ended_at = state.clock;
  auto& open = immortal<OpenCalls>();
  open.erase(std::remove(open.begin(), open.end(), this), open.end());
}

Scope* Scope::own() { return innermost; }

bool Scope::is_open(const void* key) {
  const Scope* scope = innermost;
  while (scope && scope->key_ != key) scope = scope->outer_;
  return scope;
}

Scope* Scope::innermost_call() {
  for (Scope* scope = innermost; scope; scope = scope->outer_)
    if (scope->key_) return scope;
  const auto& open = immortal<OpenCalls>();
  return open.empty() || !is_worker() ? nullptr : open.back();
}

void* Scope::responsible_thread() {
  if (void* thread = core->python_thread()) return thread;
  const StateLock lock;
  return innermost_call() ? innermost_call()->thread_ : nullptr;
}

Place Scope::responsible_place() {
  const StateLock lock;
  return !core->python_thread() && innermost_call() ? innermost_call()->place_ : current_place();
}

void Scope::allow_write(const Block* block, const View& view) {
  for (Scope* scope = innermost; scope; scope = scope->outer_) {
    const auto is_watched = [&](const Window& window) { return scope->handed_[window.handed].block.get() == block; };
    if (std::any_of(scope->windows_.begin(), scope->windows_.end(), is_watched))
      scope->allowed_.emplace_back(block, view);
  }
}

void Scope::add(Handed handed) {
  const auto same = [&](const Handed& known) {
    return view_equal(&known.view, &handed.view) && known.read_only == handed.read_only;
  };
  if (handed_.size() == kHandedAtMost) skip("only a call's first 512 tensors and addresses are followed");
  if (handed_.size() == kHandedAtMost || !view_numel(&handed.view)) return add_unknown(handed.block);
  if (std::any_of(handed_.begin(), handed_.end(), same)) return;
  for (Scope* scope = outer_; scope; scope = scope->outer_)
    scope->allowed_.emplace_back(handed.block.get(), handed.view);
  handed_.push_back(std::move(handed));
}

void Scope::add_unknown(const BlockPtr& block) {
  for (Scope* scope = this; scope; scope = scope->outer_)
    if (!std::count(scope->unknown_.begin(), scope->unknown_.end(), block)) scope->unknown_.push_back(block);
}

std::optional<View> Scope::add_address(const BlockPtr& block, Address address) {
  const auto starts_there = [&](const View& view) { return address_of(view.data) == address; };
  std::vector<View> views, fresh;
  bool within_handed = false;
  for (const Handed& handed : handed_) {
    if (handed.block != block) continue;
    if (starts_there(handed.view)) views.push_back(handed.view);
    // An extension may pass any part of its tensor, or the start of the storage together with an offset.
    within_handed |= range_of(handed.view).holds(address) || (!handed.is_address && address == block->data.start);
  }
  if (!views.empty() || within_handed) return views.size() == 1 ? std::optional(views[0]) : std::nullopt;

  for (const Exposure& exposure : block->exposures) {
    if (!starts_there(exposure.view)) continue;
    views.push_back(exposure.view);
    if (exposure.time > since_) fresh.push_back(exposure.view);
  }
  if (views.empty() && block->made_at > started_at_ && block->whole.dtype && starts_there(block->whole))
    views = {block->whole};
  if (views.empty() || block->exposures_forgotten) add_unknown(block);
  if (block->exposures_forgotten) skip("the address of a whole storage, or of more than 16 views of it, was taken");
  for (const View& view : views) add({block, view, -1, nullptr, false, true});
  if (views.size() > 1) views = fresh;
  return views.size() == 1 ? std::optional(views[0]) : std::nullopt;
}

bool Scope::declares(const View& view) const {
  const auto is_it = [&](const Handed& handed) { return !handed.is_address && view_equal(&handed.view, &view); };
  return std::any_of(handed_.begin(), handed_.end(), is_it) || (outer_ && outer_->declares(view));
}

bool Scope::takes_tensors() const {
  const auto is_tensor = [](const Handed& handed) { return !handed.is_address; };
  return std::any_of(handed_.begin(), handed_.end(), is_tensor) || (outer_ && outer_->takes_tensors());
}

// An address that was handed over earlier shows among a launch's arguments, unless the launch is not seen or the
// address is kept in a __device__ variable.
bool Scope::may_reach_unseen(const Handed& handed, Range damage) const {
  if (last_launch_ && !state.kernels_keep_state) return false;
  const auto& known = handed.block->exposures;
  return handed.block->exposures_forgotten || std::any_of(known.begin(), known.end(), [&](const Exposure& earlier) {
           return !view_equal(&earlier.view, &handed.view) && range_of(earlier.view).overlaps(damage);
         });
}

bool Scope::has_neighbours(const Handed& handed) const {
  const auto covers_block = [&](const Handed& other) {
    return other.block == handed.block && view_is_solid(&other.view) && range_of(other.view).covers(other.block->data);
  };
  return !is_generated_ && !is_incomplete_ && !handed.block->shared &&
         !std::count(unknown_.begin(), unknown_.end(), handed.block) &&
         std::none_of(handed_.begin(), handed_.end(), covers_block);
}

void Scope::copy_surroundings(size_t index, Batch& batch) {
  const Handed& handed = handed_[index];
  const Range span = range_of(handed.view), data = handed.block->data;
  const size_t inward = view_is_solid(&handed.view) ? 0 : std::min(kReach, (span.bytes() + 1) / 2);
  for (Range side : {Range{span.start - kReach, span.start + inward}, Range{span.end - inward, span.end + kReach}}) {
    side = {std::max(side.start, data.start), std::min(side.end, data.end)};
    if (!side.bytes()) continue;
    if (windows_.size() == kWindowsAtMost) return skip("only the surroundings of a call's first 64 views are compared");
    side = {side.start / 16 * 16, std::min<Address>(round_up(side.end, 16), data.end)};  // So that no element is cut.
    Scratch copy(handed.block->device, side.bytes());
    if (!copy.start()) return skip("the GPU had no memory to spare");
    batch.add(kernels::kCopy, side, copy.start() - side.start);
    windows_.push_back({index, side, std::move(copy)});
  }
}

void Scope::watch(int device, uint64_t idle_at) {
  std::vector<View> added;
  {
    const StateLock lock;
    Batch batch(device);
    const size_t old_windows = windows_.size(), old_frozen = frozen_.size();
    for (size_t& next = watched_[device]; next < handed_.size(); ++next) {
      const Handed& handed = handed_[next];
      if (handed.block->device != device || !handed.block->live() || core->light()) continue;
      if (!idle_at) {
        skip_comparisons(has_neighbours(handed), handed.read_only, kOtherWork);
        continue;
      }
      added.push_back(handed.view);
      if (has_neighbours(handed)) copy_surroundings(next, batch);
      if (!range_of(handed.view).covers(handed.block->data) && (is_incomplete_ || handed.block->shared))
        skip(is_incomplete_ ? "they were given more than can be followed" : "another process has the same storage");
      if (handed.read_only) frozen_.push_back({next, batch.add(kernels::kDigest, bytes_of(handed.view))});
    }
    // Each launch that we see checks its own zones. These are for the work that we do not see.
    const auto [zones, is_new] = key_ ? zones_.try_emplace(device, device, idle_at) : std::pair(zones_.end(), false);
    if (is_new) {
      for (const Handed& handed : handed_) zones->second.add_argument(handed.block);
      for (const auto* blocks : {&unknown_, &nearby_})
        for (const BlockPtr& block : *blocks) zones->second.add_argument(block);
      zones->second.prepare(batch);
    }
    if (!batch.run()) {
      while (windows_.size() > old_windows) windows_.pop_back();
      frozen_.resize(old_frozen);
      if (is_new) zones_.erase(zones);
      return;
    }
    if (is_new) zones->second.take_baseline(batch, 0);
    for (size_t i = old_frozen; i < frozen_.size(); ++i) frozen_[i].digest = batch[frozen_[i].digest].sum;
  }
  for (const View& view : added) core->saved_take_baselines(&view);
}

void Scope::start() {
  std::set<int> devices;
  for (const Handed& handed : handed_) devices.insert(handed.block->device);
  for (const auto* blocks : {&unknown_, &nearby_})
    for (const BlockPtr& block : *blocks) devices.insert(block->device);
  note_foreign_activity();
  if (state.benchmarks || !state.may_wait()) return;
  const Turn turn;
  if (!turn) return unchecked("what some calls do to CUDA tensors", kOtherTurn);
  for (const int device : devices) {
    const Order::Stream* own = follow_current_stream(device);
    const uint64_t idle_at = [&] {
      const StateLock lock;
      --state.open_calls;  // This one has queued nothing yet.
      const uint64_t answer = wait_for_device(device, own);
      ++state.open_calls;
      return answer;
    }();
    if (state.may_wait()) watch(device, idle_at);
  }
}

void Scope::check_windows(int device) {
  Batch batch(device);
  std::vector<std::pair<const Window*, size_t>> comparisons;
  for (const Window& window : windows_) {
    const Handed& owner = handed_[window.handed];
    if (owner.block->device != device || !owner.block->live() || !has_neighbours(owner)) continue;
    // With the legal writes carried over to the copy, what still differs is illegal.
    const auto carry_over = [&](const Block* block, const View& view) {
      if (block == owner.block.get() && range_of(view).overlaps(window.range))
        batch.add(kernels::kCopy, bytes_of(view), window.copy.start() - window.range.start, window.range);
    };
    for (const Handed& handed : handed_) carry_over(handed.block.get(), handed.view);
    for (const auto& [block, view] : allowed_) carry_over(block, view);
    comparisons.emplace_back(&window, 0);
  }
  batch.barrier();
  for (auto& [window, job] : comparisons)
    job = batch.add(kernels::kCompare, window->range, window->copy.start() - window->range.start);
  if (!batch.run()) return;
  if (!solitude_.holds()) return skip_comparisons(!comparisons.empty(), false, kOtherThread);

  const Handed* nearest = nullptr;
  Range damage;
  size_t least = SIZE_MAX;
  for (const auto& [window, job] : comparisons) {
    const Range found = batch.found(job), span = range_of(handed_[window->handed].view);
    const size_t distance =
        found.start < span.start ? 2 * Range{found.end, span.start}.bytes() + 1 : Range{span.end, found.start}.bytes();
    if (found.bytes() && distance < least) {
      nearest = &handed_[window->handed];
      damage = found;
      least = distance;
    }
  }
  if (!nearest) return;
  for (const auto& [window, job] : comparisons)
    if (const Range found = batch.found(job); found.bytes() && &handed_[window->handed] == nearest)
      damage = {std::min(damage.start, found.start), std::max(damage.end, found.end)};
  report_stray_write(*nearest, damage);
}

// checks/outside_view.py has the rules. Only the one that stops the program has to be applied here.
void Scope::report_stray_write(const Handed& handed, Range damage) {
  const Range span = range_of(handed.view);
  const bool is_declared = declares(handed.view), is_halo = damage.start < span.start && damage.end > span.end;
  const bool is_attributed = !may_reach_unseen(handed, damage), is_error = is_attributed && is_declared && !is_halo;
  // The calls around this one must not report it again, but they may know better than an address does.
  if (is_declared) add_unknown(handed.block);
  if (!is_declared && !is_attributed) return skip("an address that was handed over earlier could have been used");
  if (!is_declared && view_numel(&handed.view) == 1) return;
  const char* type = is_error ? "outside-view" : is_attributed ? "outside-view:unproved" : "outside-view:note";
  report(is_error ? Severity::kError : Severity::kWarning, type, nullptr, [&](Fields& f) {
    f.number("address", damage.start).number("bytes", damage.bytes()).launch(last_launch());
    describe_argument(f, handed, is_declared);
  });
}

void Scope::check_frozen(int device) {
  Batch batch(device);
  std::vector<const Frozen*> checked;
  for (const Frozen& frozen : frozen_) {
    const Handed& handed = handed_[frozen.handed];
    const auto is_written_alias = [&](const Handed& other) {
      return !other.read_only && !other.is_address && range_of(other.view).overlaps(range_of(handed.view));
    };
    if (handed.block->device != device || !handed.block->live()) continue;
    if (handed.block->shared) {
      unchecked("undeclared-mutation in some CUDA calls", "another process has the same storage");
      continue;
    }
    if (std::any_of(handed_.begin(), handed_.end(), is_written_alias)) continue;
    batch.add(kernels::kDigest, bytes_of(handed.view));
    checked.push_back(&frozen);
  }
  if (!batch.run()) return;
  if (!solitude_.holds()) return skip_comparisons(false, !checked.empty(), kOtherThread);
  for (size_t job = 0; job < checked.size(); ++job) {
    const Handed& handed = handed_[checked[job]->handed];
    if (batch[job].sum == checked[job]->digest) continue;
    report(Severity::kWarning, "mutated-operand", nullptr,
           [&](Fields& f) { describe_argument(f.text("name", handed.name).launch(last_launch()), handed); });
  }
}

void Scope::check_device(int device, bool is_idle) {
  std::vector<View> live;
  {
    const StateLock lock;
    if (const auto zones = zones_.find(device); zones != zones_.end()) {
      Batch batch(device);
      zones->second.search(batch);
      if (batch.run()) zones->second.report_damage(batch, nullptr, false);
    }
    if (!is_idle) return skip_comparisons(!windows_.empty(), !frozen_.empty(), kOtherWork);
    if (solitude_.holds()) {
      check_windows(device);
      check_frozen(device);
    } else {
      skip_comparisons(!windows_.empty(), !frozen_.empty(), kOtherThread);
    }
    std::vector<BlockPtr> blocks = unknown_;
    for (const Handed& handed : handed_) {
      blocks.push_back(handed.block);
      if (handed.block->device == device && handed.block->live()) live.push_back(handed.view);
    }
    note_filled_by_call(device, blocks, place_.site);
  }
  for (const View& view : live) core->saved_recheck(&view, place_.site, place_.by);
}

void Scope::finish() {
  if (const StateLock lock; true) note_open_ended_work();
  if (is_idle()) return;
  const Turn turn;
  if (!turn) return unchecked("what some calls do to CUDA tensors", kOtherTurn);
  for (const auto& [device, count] : watched_) {
    const bool is_idle = wait_for_device(device, follow_current_stream(device), /*blame_call=*/true);
    if (state.may_wait()) check_device(device, is_idle);
  }
}

}  // namespace tensorsan
