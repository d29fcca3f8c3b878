#include "mlx_like/io/tensors.h"

#include <algorithm>
#include <bit>
#include <map>
#include <span>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/ops/nodes/action.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/runtime/backend.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/host/locks.h"
#include "mlx_like/runtime/memory/pool.h"

namespace mlx_like {
namespace {

static_assert(std::endian::native == std::endian::little, "Files' bytes are used as they are.");

/// One thread copies from the page cache at a fraction of the bus's speed.
constexpr size_t kReadingStreams = 4;
constexpr size_t kMaxWholeWriteBytes = size_t{1} << 20;
constexpr size_t kMaxPieceBytes = size_t{32} << 20;

/// Loads have streams of their own, which no user can hold. They are never closed.
Stream loading_stream(Device device, size_t number) {
  static auto* const streams = new std::map<std::pair<int, size_t>, Stream>;
  const std::pair key(device.type == Device::cpu ? -1 : device.index, number);
  {
    const auto lock = locked(Lock::scheduling);
    if (const auto found = streams->find(key); found != streams->end()) return found->second;
  }
  const Stream made = new_stream(device);
  const auto lock = locked(Lock::scheduling);
  return streams->try_emplace(key, made).first->second;
}

void read_elements(const Reader& reader, const StoredTensor& tensor, void* to) {
  const std::span bytes(static_cast<uint8_t*>(to),
                        element_count(tensor.shape) * size_of(tensor.dtype));
  if (bytes.empty()) return;
  reader.read(tensor.offset, to, bytes.size());
  if (tensor.dtype == bool_) {
    for (uint8_t& byte : bytes) byte = byte != 0 ? 1 : 0;
  }
  if (!tensor.is_big_endian) return;
  const size_t word = size_of(is_complex(tensor.dtype) ? float32 : tensor.dtype);
  for (size_t at = 0; at < bytes.size(); at += word) std::ranges::reverse(bytes.subspan(at, word));
}

class Read final : public Action {
 public:
  Read(std::shared_ptr<const Reader> reader, StoredTensor tensor)
      : reader_(std::move(reader)), tensor_(std::move(tensor)) {}

  std::string name() const override { return concat("load ", reader_->name()); }

  void run(Queue& /*queue*/, std::span<const Tensor> /*inputs*/,
           std::span<const Tensor> outputs) const override {
    read_elements(*reader_, tensor_, outputs[0].data);
  }

 private:
  std::shared_ptr<const Reader> reader_;
  StoredTensor tensor_;
};

/// An upload is only a cached copy, which lives as long as its home on the host does. This makes a
/// value whose home is the GPU, so that the other two can go.
class Settle final : public Action {
 public:
  std::string name() const override { return "load"; }

  void run(Queue& queue, std::span<const Tensor> inputs,
           std::span<const Tensor> outputs) const override {
    const Tensor& input = inputs[0];
    queue.copy(outputs[0].data, input.data, element_count(input.shape) * size_of(input.dtype));
  }
};

/// Whether a file fits on a GPU beside what is there, and the other files that wait to be read. If
/// not, its arrays stay at home on the host, and can be spilled with no copy.
bool fits_on(Device gpu, const std::shared_ptr<const Reader>& reader) {
  struct Waiting {
    std::weak_ptr<const Reader> reader;
    uint64_t bytes;
  };
  static auto* const waiting_for = new std::map<int, std::vector<Waiting>>;
  const Pool& pool = Pool::of(place_of(gpu));
  const auto total = static_cast<size_t>(std::get<int64_t>(device_info(gpu).at("total_memory")));
  uint64_t bytes = pool.usage().active;

  const auto lock = locked(Lock::scheduling);
  std::vector<Waiting>& waiting = (*waiting_for)[gpu.index];
  std::erase_if(waiting, [&](const Waiting& file) {
    return file.reader.expired() ||
           !(file.reader.owner_before(reader) || reader.owner_before(file.reader));
  });
  waiting.push_back({reader, reader->size()});
  for (const Waiting& file : waiting) bytes += file.bytes;
  return bytes <= std::min(total, pool.memory_limit());
}

}  // namespace

array load_tensor(std::shared_ptr<const Reader> reader, const StoredTensor& tensor, Device device,
                  size_t number) {
  Shape shape = tensor.shape;
  if (element_count(shape) == 0) return array::from_writer(shape, tensor.dtype, [](void*) {});
  if (tensor.is_column_major) std::ranges::reverse(shape);

  const bool settles = device.type == Device::gpu && fits_on(device, reader);
  Stream stream = loading_stream(Device::cpu, number % kReadingStreams);
  const auto apply = [&](std::shared_ptr<const Action> action, const std::vector<array>& inputs) {
    return apply_action("load", std::move(action), inputs, /*row_major_inputs=*/true, {shape},
                        {tensor.dtype}, stream)[0];
  };
  const auto read_now = [&](void* memory) { read_elements(*reader, tensor, memory); };
  array value = reader->is_lasting() ? apply(std::make_shared<Read>(std::move(reader), tensor), {})
                                     : array::from_writer(shape, tensor.dtype, read_now);
  if (settles) {
    stream = loading_stream(device, 0);
    value = apply(std::make_shared<Settle>(), {value});
  }
  return tensor.is_column_major ? transpose(value, stream) : value;
}

void write_elements(const array& a, Writer& writer) {
  if (a.nbytes() <= kMaxWholeWriteBytes) return writer.write(a.bytes(), a.nbytes());
  // A view of less than half of a value is fetched by itself, and its copy goes when it does.
  const auto step = static_cast<int64_t>(std::min(kMaxPieceBytes, a.nbytes() / 3) / a.itemsize());
  const array flat = flatten(a);
  flat.eval();
  for (int64_t first = 0; first < flat.size(); first += step) {
    const array piece = nodes::slice_axis(flat, 0, first, std::min(first + step, flat.size()), {});
    writer.write(piece.bytes(), piece.nbytes());
  }
}

}  // namespace mlx_like
