#include "scanner.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "state.h"

namespace tensorsan {
namespace {

using kernels::Word;

constexpr size_t kJobsPerLaunch = 1024;
constexpr unsigned kThreads = 256, kElementsPerThread = 16, kMaxBlocks = 512;
constexpr size_t kSmallestScratch = 64 * kKiB, kKeptScratch = 32 * kMiB;

struct Source : std::string {};
struct SpareScratch : std::multimap<std::pair<int, size_t>, Address> {
  size_t bytes = 0;
};

Status run_jobs(const Tools& tools, Job* jobs, size_t count, const std::vector<size_t>& ends) {
  const size_t bytes = count * sizeof(Job);
  memcpy(tools.staged_jobs, jobs, bytes);
  Status status = driver.cuMemcpyAsync(tools.jobs, address_of(tools.staged_jobs), bytes, tools.stream);
  size_t start = 0;
  for (const size_t end : ends) {
    Word most = 0;
    for (size_t i = start; i < end; ++i) most = std::max(most, jobs[i].elements.count);
    const auto blocks = static_cast<unsigned>(std::min<Word>(most / (kThreads * kElementsPerThread) + 1, kMaxBlocks));
    Address first = tools.jobs + start * sizeof(Job);
    void* arguments[] = {&first};
    if (!status && most)
      status = driver.cuLaunchKernel(tools.scan, blocks, end - start, 1, kThreads, 1, 1, 0, tools.stream, arguments,
                                     nullptr);
    start = end;
  }
  if (!status) status = driver.cuMemcpyAsync(address_of(tools.staged_jobs), tools.jobs, bytes, tools.stream);
  if (!status) status = driver.cuStreamSynchronize(tools.stream);
  if (!status) memcpy(jobs, tools.staged_jobs, bytes);
  return status;
}

Status load(Tools& tools) {
  Handle module;
  void* pinned;
  const size_t job_bytes = kJobsPerLaunch * sizeof(Job);
  if (Status status = driver.cuModuleLoadData(&module, immortal<Source>().c_str())) return status;
  if (Status status = driver.cuModuleGetFunction(&tools.scan, module, "tensorsan_scan")) return status;
  if (Status status = driver.cuModuleGetFunction(&tools.check_indices, module, "tensorsan_check_indices"))
    return status;
  if (Status status = driver.cuStreamCreate(&tools.stream, kStreamNonBlocking)) return status;
  if (Status status = driver.cuMemAlloc_v2(&tools.jobs, job_bytes + sizeof(Word))) return status;
  if (Status status = driver.cuMemHostAlloc(&pinned, job_bytes + sizeof(kernels::BadIndex), kHostPortableAndMapped))
    return status;
  tools.claimed = tools.jobs + job_bytes;
  tools.staged_jobs = static_cast<Job*>(pinned);
  tools.bad_index = new (tools.staged_jobs + kJobsPerLaunch) kernels::BadIndex{};
  return kSuccess;
}

// Paints and searches the `claimed` word, which leaves it zero.
bool gives_right_answers(const Tools& tools) {
  const kernels::Elements bytes = elements_of({tools.claimed, tools.claimed + 8}, 1);
  Job jobs[] = {
      {kernels::kPaint, 0x0007'0000'0700, bytes}, {kernels::kFindOther, 0, bytes}, {kernels::kPaint, 0, bytes}};
  return !run_jobs(tools, jobs, 3, {1, 2, 3}) && jobs[1].sum == 2 && jobs[1].first == tools.claimed + 1 &&
         jobs[1].last == tools.claimed + 4;
}

}  // namespace

kernels::Elements elements_of(Range range, uint32_t unit) {
  while ((range.start | range.bytes()) % unit) unit /= 2;
  return {range.start, range.bytes() / unit, unit, 0, {}, {}};
}

void set_kernel_source(const char* ptx) { immortal<Source>().assign(ptx); }

Tools* tools_for(int device) {
  static struct {
    bool tried, working;
    Tools tools;
  } devices[kMaxDevices];
  auto& entry = devices[device];
  if (!std::exchange(entry.tried, true)) {
    const OnDevice context(device);
    const Status status = load(entry.tools);
    entry.working = !status && gives_right_answers(entry.tools);
    if (!entry.working && !is_sticky(status))
      unchecked(
          "the contents of cuda:" + std::to_string(device) + " memory",
          std::string("tensorsan's own kernels do not run here: ") + (status ? error_text(status) : "wrong result"));
  }
  return entry.working ? &entry.tools : nullptr;
}

size_t Batch::add(Task task, const kernels::Elements& elements, Word operand, Range within) {
  Job job = {task, operand, elements, within.start, within.end};
  if (!elements.ndim)
    job.elements = elements_of(
        {std::max(elements.start, within.start), std::min(elements.start + elements.count * elements.unit, within.end)},
        elements.unit);
  jobs_.push_back(job);
  return jobs_.size() - 1;
}

bool Batch::run() {
  if (jobs_.empty()) return true;
  const Tools* tools = tools_for(device_);
  if (!tools) return false;
  const OnDevice context(device_);
  for (size_t start = 0; start < jobs_.size(); start += kJobsPerLaunch) {
    const size_t count = std::min(kJobsPerLaunch, jobs_.size() - start);
    std::vector<size_t> ends;
    for (const size_t barrier : barriers_)
      if (barrier > start && barrier < start + count) ends.push_back(barrier - start);
    ends.push_back(count);
    if (run_jobs(*tools, &jobs_[start], count, ends)) return false;
  }
  return true;
}

Range Batch::found(size_t index) const {
  const Job& job = jobs_[index];
  if (!job.sum) return {};
  const Range coarse = {job.first, job.last + job.elements.unit};
  Batch bytewise(device_);
  bytewise.add(job.task, elements_of(coarse, 1), job.operand);
  return bytewise.run() && bytewise[0].sum ? Range{bytewise[0].first, bytewise[0].last + 1} : coarse;
}

bool copy_now(int device, Address to, Address from, size_t bytes) {
  const Tools* tools = tools_for(device);
  const OnDevice context(device);
  return tools && !driver.cuMemcpyAsync(to, from, bytes, tools->stream) && !driver.cuStreamSynchronize(tools->stream);
}

Scratch::Scratch(int device, size_t bytes) : device_(device), bytes_(kSmallestScratch) {
  while (bytes_ < bytes) bytes_ += std::min(bytes_, 4 * kMiB);
  auto& spare = immortal<SpareScratch>();
  if (const auto found = spare.find({device, bytes_}); found != spare.end()) {
    start_ = found->second;
    spare.bytes -= bytes_;
    spare.erase(found);
  } else if (const OnDevice context(device); driver.cuMemAlloc_v2(&start_, bytes_)) {
    start_ = 0;
  }
}

Scratch::Scratch(Scratch&& other) noexcept
    : device_(other.device_), bytes_(other.bytes_), start_(std::exchange(other.start_, 0)) {}

Scratch::~Scratch() {
  if (!start_) return;
  const StateLock lock;
  auto& spare = immortal<SpareScratch>();
  if (spare.bytes + bytes_ <= kKeptScratch || state.captures) {
    spare.emplace(std::pair(device_, bytes_), start_);
    spare.bytes += bytes_;
  } else {
    const OnDevice context(device_);
    driver.cuMemFree_v2(start_);
  }
}

}  // namespace tensorsan
