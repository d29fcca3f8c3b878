// Usage: run_exported FUNCTION INPUT.npy OUTPUT.npy
#include <mlx_like/mlx_like.h>

#include <exception>
#include <iostream>

namespace mx = mlx_like;

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  mx::save(argv[3], mx::import_function(argv[1])({mx::load(argv[2])}).at(0));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
