// The pipeline of attention/pipeline.cuh for compute capability 9.0.
//
// A block takes one place after another. One more warp finds their steps, and has the copy engine
// bring the tiles. One or two groups of four warps multiply. Two take turns, and then the
// warp that copies is the first of a third group, which gives them most of its registers.
#pragma once

#include "backend/cuda/kernels/attention/pipeline.cuh"
#include "backend/cuda/kernels/common/order.cuh"
#include "backend/cuda/kernels/hopper/block_products.cuh"
#include "backend/cuda/kernels/hopper/phased_barrier.cuh"

namespace mlx_like::cuda::attention {

/// Each slot has a barrier that opens when it is full, and one that opens when it is free again.
template <int kSlots>
struct SlotBarriers {
  __forceinline__ void set_up(uint32_t fillers, uint32_t users) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      PhasedBarrier(free + slot).set_up(users);
      PhasedBarrier(full + slot).set_up(fillers);
    }
  }

  uint64_t full[kSlots], free[kSlots];
};

/// Where a thread stands in a ring of slots.
template <int kSlots>
class Ring {
 public:
  explicit Ring(SlotBarriers<kSlots>& barriers) : barriers_(barriers) {}

  int slot() const { return kSlots == 1 ? 0 : slot_; }
  PhasedBarrier full() const { return PhasedBarrier(barriers_.full + slot()); }
  void await_full() const { full().wait(phase_); }
  void await_free() const { free().wait(phase_ ^ 1); }

  __forceinline__ void advance() {
    if (++slot_ < kSlots && kSlots > 1) return;
    slot_ = 0;
    phase_ ^= 1;
  }

  /// By each warp that uses the slot.
  __forceinline__ void release() {
    if (warp::lane() == 0) free().arrive();
    advance();
  }

 private:
  PhasedBarrier free() const { return PhasedBarrier(barriers_.free + slot()); }

  SlotBarriers<kSlots>& barriers_;
  int slot_ = 0;
  uint32_t phase_ = 0;
};

template <class Form>
class GroupPipeline {
 public:
  template <class Work>
  static __forceinline__ void run(const GroupTileParameters& p, const Work& work) {
    if (threadIdx.x == 0) {
      shared().own.set_up(1, Form::kWarps);
      shared().features.set_up(1, Form::kWarps);
      shared().values.set_up(kOwnsKeys<Form> ? 1 + kWarpSize : 1, Form::kWarps);
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    if (threadIdx.x == Form::kWarps * kWarpSize) {
      prefetch_map(p.swept.features);
      prefetch_map(p.own.features);
      prefetch_map(p.swept.values);
    }
    __syncthreads();
    GroupPipeline pipeline;
    if (pipeline.group_ == kGroups) {
      if constexpr (kGroups > 1) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCopyingRegisters));
      }
      if (uniform(warp::number()) == Form::kWarps) pipeline.fill(p);
    } else {
      if constexpr (kGroups > 1) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kMultiplyingRegisters));
      }
      pipeline.drain(p.tiles, work);
    }
  }

  __forceinline__ Step next() const {
    features_.await_full();
    const Step step = shared().steps[features_.slot()];
    return {step.head, uniform(step.first), kHasMask<Form> ? uniform(step.flags) : 0,
            uniform(int{step.is_last}) != 0};
  }

  auto features() const { return Memory::features(features_.slot()); }
  __forceinline__ auto values() const {
    values_.await_full();
    return Memory::values(values_.slot());
  }
  /// They come and go with the values.
  const auto& summaries() const { return Memory::summaries(values_.slot()); }

  void await_own() const { own_.await_full(); }
  void release_own() { own_.release(); }
  void release_features() { features_.release(); }
  void release_values() { values_.release(); }

  /// The assembler moves a wait for products above any arithmetic, but not above a loop. This one
  /// ends at once, as long as the step's features are not released.
  __forceinline__ void complete(Scores<Form>& scores) const {
    warp::pin(scores);
    features_.await_full();
  }

  __forceinline__ void await_turn() const {
    if constexpr (kGroups > 1) {
      asm volatile("bar.sync %0, %1;" ::"r"(1 + group_), "n"(2 * kGroupThreads) : "memory");
    }
  }
  __forceinline__ void end_turn() const {
    if constexpr (kGroups > 1) {
      asm volatile("bar.arrive %0, %1;" ::"r"(2 - group_), "n"(2 * kGroupThreads) : "memory");
    }
  }

 private:
  using Memory = Stages<Form>;
  static constexpr int kGroupThreads = 4 * kWarpSize;
  static constexpr int kGroups = Form::kWarps / 4;
  static_assert(kGroups <= 2);
  /// Whether a step's features are wanted before the values of the one before.
  static constexpr bool kFeaturesLead = Form::kPass == TilePass::result && Form::kStages > 1;
  /// Each thread of three groups starts with 168.
  static constexpr int kCopyingRegisters = 40;
  static constexpr int kMultiplyingRegisters = 232;
  static constexpr int kLineBytes = 128;
  /// The example of the place that follows the last.
  static constexpr int kNoExample = -1;

  struct Shared {
    SlotBarriers<1> own;
    SlotBarriers<Form::kStages> features, values;
    /// These come and go with the features.
    Place places[Form::kStages];
    Step steps[Form::kStages];
  };

  static __forceinline__ Shared& shared() {
    __shared__ Shared all;
    return all;
  }

  static __forceinline__ void prefetch_map(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
  }

  /// Tells the compiler that all lanes have the same value.
  template <class T>
  static T uniform(T value) {
    return __shfl_sync(warp::kAllLanes, value, 0);
  }

  template <class Work>
  __forceinline__ void drain(const TileParameters& all, const Work& work) {
    if (group_ == kGroups - 1) end_turn();
    while (true) {
      features_.await_full();
      const Place& told = shared().places[features_.slot()];
      const Place place{uniform(told.example), uniform(told.head), uniform(told.first),
                        Form::kValuePart < Form::kValueWidth ? uniform(told.value_column) : 0};
      if (place.example == kNoExample) break;
      work(all, place, *this);
      // Lets the compiler keep the rings and descriptors in registers that the lanes share.
      __syncwarp();
    }
    if (group_ == 0) await_turn();
  }

  __forceinline__ void fill(const GroupTileParameters& p) {
    for (uint32_t tile = blockIdx.x; tile < p.tiles.tiles; tile = take_tile(p)) {
      const Place place = Place::of<Form>(p.tiles, tile);
      Sweep<Form> sweep(p.tiles, place);
      Step step = sweep.take();
      fill_features(p, place, step);
      fill_own(p, place);
      while (!step.is_last) {
        const Step next = sweep.take();
        if constexpr (!kFeaturesLead) fill_values(p, place, step);
        fill_features(p, place, next);
        if constexpr (kFeaturesLead) fill_values(p, place, step);
        step = next;
      }
      fill_values(p, place, step);
    }
    features_.await_free();
    if (warp::is_elected()) {
      shared().places[features_.slot()].example = kNoExample;
      features_.full().arrive();
    }
  }

  static __forceinline__ uint32_t take_tile(const GroupTileParameters& p) {
    if (p.taken == nullptr) return p.tiles.tiles;
    return gridDim.x + uniform(warp::lane() == 0 ? atomicAdd(p.taken, 1) : 0);
  }

  __forceinline__ void fill_own(const GroupTileParameters& p, const Place& place) {
    own_.await_free();
    if (warp::is_elected()) {
      own_.full().arrive_and_expect(Memory::kOwnBytes);
      copy(p, Memory::own_features(), p.own.features, place.corner(), own_.full());
      if constexpr (Memory::kOwnsValues) {
        copy(p, Memory::own_values(), p.own.values, place.corner(), own_.full());
      }
    }
    own_.advance();
  }

  __forceinline__ void fill_features(const GroupTileParameters& p, const Place& place,
                                     const Step& step) {
    features_.await_free();
    if (warp::is_elected()) {
      shared().places[features_.slot()] = place;
      shared().steps[features_.slot()] = step;
      features_.full().arrive_and_expect(Memory::template kBytes<typename Memory::Features>);
      copy(p, features(), p.swept.features, step.of_features(place), features_.full());
    }
    features_.advance();
    if constexpr (kHasMask<Form> && !scalar::kSame<typename Form::Mask, bool>) {
      if ((step.flags & MaskSummary::kBiased) != 0) prefetch_bias(p.tiles.attention, place, step);
    }
  }

  static __forceinline__ void prefetch_bias(const AttentionParameters& p, const Place& place,
                                            const Step& step) {
    using Mask = typename Form::Mask;
    if (p.mask_key_stride != 1 || p.mask.stride == 0) return;
    const int query = kOwnsKeys<Form> ? step.first : place.first;
    const int key = kOwnsKeys<Form> ? place.first : step.first;
    const int queries = min(kOwnsKeys<Form> ? Form::kStep : kOwnCount<Form>, p.length - query);
    const int keys = min(kOwnsKeys<Form> ? kOwnCount<Form> : Form::kStep, p.key_count - key);
    const Mask* const tile =
        p.mask.at<Mask>(place.example, kOwnsKeys<Form> ? step.head : place.head, query) + key;
#pragma unroll 1
    for (int row = warp::lane(); row < queries; row += kWarpSize) {
#pragma unroll 1
      for (int column = 0; column < keys; column += kLineBytes / sizeof(Mask)) {
        prefetch(tile + row * p.mask.stride + column);
      }
    }
  }

  __forceinline__ void fill_values(const GroupTileParameters& p, const Place& place,
                                   const Step& step) {
    values_.await_free();
    if (warp::is_elected()) {
      values_.full().arrive_and_expect(Memory::template kBytes<typename Memory::Values>);
      copy(p, Memory::values(values_.slot()), p.swept.values, step.of_values(place),
           values_.full());
    }
    if constexpr (kOwnsKeys<Form>) {
      Memory::summaries(values_.slot())
          .template start_copy<kWarpSize>(warp::lane(), p.tiles, place.example, step);
      values_.full().arrive_with_copies();
    }
    values_.advance();
  }

  /// A map's box is one panel.
  template <class T, int kWidth, int kCount, int kParts>
  static __forceinline__ void copy(const GroupTileParameters& p,
                                   warp::PanelTile<T, kWidth, kCount, kParts> tile,
                                   const TensorMap& map, const Corner& from, PhasedBarrier full) {
#pragma unroll
    for (int i = 0; i < kParts * tile.kPanels; ++i) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
          "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(
              static_cast<uint32_t>(__cvta_generic_to_shared(tile.data + i * kCount * 64))),
          "l"(&map), "r"(from.column + i % tile.kPanels * 64), "r"(from.position), "r"(from.head),
          "r"(from.example + i / tile.kPanels * p.tiles.attention.batch), "r"(full.address())
          : "memory");
    }
  }

  const int group_ = uniform(warp::number() / 4);
  Ring<1> own_{shared().own};
  Ring<Form::kStages> features_{shared().features}, values_{shared().values};
};

}  // namespace mlx_like::cuda::attention
