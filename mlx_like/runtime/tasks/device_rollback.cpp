#include "mlx_like/runtime/tasks/device_rollback.h"

#include <array>

namespace mlx_like {
namespace {

using Code = Instruction::Code;

/// Each value has two parameters: its bytes, and the offset of its earlier value.
enum Params : uint8_t { kZero, kOne, kFirstValue };
constexpr uint32_t kFlag = 0;

std::shared_ptr<const Program> program_of(int operands, int scalars,
                                          std::vector<Instruction> instructions) {
  return std::make_shared<const Program>(Program{
      .operand_count = operands, .scalar_count = scalars, .instructions = std::move(instructions)});
}

Access first_element(uint32_t buffer) { return {buffer, kZero, {kZero}}; }

/// flag = 0
Step clearing_step() {
  const auto program = program_of(1, 1,
                                  {{.code = Code::scalar, .dtype = int64},
                                   {.code = Code::store, .dtype = int64, .input_count = 1}});
  return FusedStep{program, {kOne}, {first_element(kFlag)}, {kZero}};
}

/// flag |= word.failed
Step adding_step(uint32_t word) {
  static_assert(offsetof(StatusWord, failed) == 0);
  const auto program = program_of(
      3, 0,
      {{.code = Code::load, .dtype = int64},
       {.code = Code::load, .dtype = int64, .slot = 1},
       {.code = Code::apply, .dtype = int64, .op = Op::bitwise_or, .input_count = 2, .inputs{0, 1}},
       {.code = Code::store, .dtype = int64, .input_count = 1, .slot = 2, .inputs{2}}});
  return FusedStep{
      program, {kOne}, {first_element(kFlag), first_element(word), first_element(kFlag)}, {}};
}

/// target = flag ? earlier : target, for each value. Their buffers follow the flag in pairs.
std::vector<Step> copying_steps(size_t value_count) {
  const auto program = program_of(
      4, 0,
      {{.code = Code::load, .dtype = int64},
       {.code = Code::apply, .dtype = bool_, .op = Op::cast, .input_count = 1},
       {.code = Code::load, .dtype = uint8, .slot = 1},
       {.code = Code::load, .dtype = uint8, .slot = 2},
       {.code = Code::apply, .dtype = uint8, .op = Op::select, .input_count = 3, .inputs{1, 2, 3}},
       {.code = Code::store, .dtype = uint8, .input_count = 1, .slot = 3, .inputs{4}}});
  std::vector<Step> steps;
  for (uint32_t i = 0; i < value_count; ++i) {
    const Param bytes = kFirstValue + 2 * i;
    const Access target{2 * i + 1, kZero, {kOne}};
    const Access earlier{2 * i + 2, bytes + 1, {kOne}};
    steps.emplace_back(
        FusedStep{program, {bytes}, {first_element(kFlag), earlier, target, target}, {}});
  }
  return steps;
}

}  // namespace

class DeviceRollback::UncapturedTask final : public SegmentTask {
 public:
  UncapturedTask(const std::shared_ptr<DeviceRollback>& owner, const Segment& segment,
                 std::vector<int64_t> params)
      : SegmentTask({owner, &segment},
                    std::make_shared<const std::vector<int64_t>>(std::move(params)), nullptr),
        owner_(*owner) {}

  void run(const Run& run) override {
    if (run.capturing) return;
    SegmentTask::run(run);
    owner_.has_run_ = true;
  }

 private:
  DeviceRollback& owner_;
};

DeviceRollback::DeviceRollback(Worker& worker, size_t value_count) {
  clear_flag_.worker = add_word_.worker = copies_.worker = worker.shared_from_this();
  // The second step changes nothing, but loads its kernel in a run that has no word.
  clear_flag_.steps = {clearing_step(), adding_step(kFlag)};
  clear_flag_.uses = {Use::write};
  add_word_.steps = {adding_step(kFlag + 1)};
  add_word_.uses = {Use::write, Use::read};
  copies_.steps = copying_steps(value_count);
  copies_.uses = {Use::read};
  for (size_t i = 0; i < value_count; ++i)
    copies_.uses.insert(copies_.uses.end(), {Use::write, Use::read});
}

BufferRef DeviceRollback::queue_flag(std::span<const BufferRef> words, Backlog& backlog) {
  auto flag = std::make_shared<Buffer>(place_of(copies_.worker->device), sizeof(int64_t));
  queue(clear_flag_, {0, 1}, {&flag, 1}, backlog);
  for (const BufferRef& word : words) queue(add_word_, {0, 1}, std::array{flag, word}, backlog);
  return flag;
}

void DeviceRollback::queue_copies(const BufferRef& flag, std::span<const Value> values,
                                  Backlog& backlog) {
  std::vector<int64_t> params{0, 1};
  std::vector<BufferRef> buffers{flag};
  for (const Value& value : values) {
    params.insert(params.end(),
                  {static_cast<int64_t>(value.target->bytes()), value.earlier_offset});
    buffers.insert(buffers.end(), {value.target, value.earlier});
  }
  queue(copies_, std::move(params), buffers, backlog);
}

void DeviceRollback::queue(const Segment& segment, std::vector<int64_t> params,
                           std::span<const BufferRef> buffers, Backlog& backlog) {
  auto task = std::make_unique<UncapturedTask>(shared_from_this(), segment, std::move(params));
  for (const BufferRef& buffer : buffers) task->bind(buffer);
  backlog.add(segment.worker->push(std::move(task)));
}

}  // namespace mlx_like
