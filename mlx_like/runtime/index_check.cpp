#include "mlx_like/runtime/index_check.h"

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/locks.h"

namespace mlx_like {

FailureRef IndexCheck::failure() {
  const auto lock = locked(Lock::index_checks);
  const BufferRef word = std::move(word_);
  // A kernel that did not run has passed its own failure to the values.
  if (!word || word->failure()) return failure_;
  const auto& status = *reinterpret_cast<const StatusWord*>(word->memory());
  if (status.failed != 0) {
    const IndexError error(concat('[', op_, "] Index ", status.index,
                                  " is out of range for an axis of extent ", extent_, "."));
    failure_ = std::make_shared<Failure>(std::make_exception_ptr(error));
  }
  return failure_;
}

}  // namespace mlx_like
