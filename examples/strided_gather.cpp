// Sends one column of a row-major matrix as a single message. An interleaved key has the card gather it, so
// the CPU copies nothing. It needs an mlx5 card, real or emulated:
//
//   verbsmith run --card mlx5 -- strided-gather
#include <array>
#include <chrono>
#include <cstdint>
#include <iostream>

#include <verbsmith/memory_region.hpp>
#include <verbsmith/mlx5/batch.hpp>

using namespace verbsmith;
using namespace std::chrono_literals;

constexpr std::uint32_t rows = 12;
constexpr std::uint32_t columns = 10;
constexpr std::uint32_t wanted_column = 3;

using Cell = std::uint32_t;

int main() try {
  const Context context = mlx5::open("", mlx5::OpenFlags::devx);
  const ProtectionDomain pd = context.create_pd();
  const QueuePair sender =
      mlx5::create_qp(pd, {.operations = Operations::send}, {.requests = mlx5::Requests::map_interleaved});
  const QueuePair receiver = pd.create_qp({});
  sender.connect(receiver.address());
  receiver.connect(sender.address());

  std::array<Cell, rows * columns> matrix{};
  for (Cell index = 0; index < matrix.size(); ++index)
    matrix[index] = index / columns * 100 + index % columns;
  std::array<Cell, rows> column{};
  const MemoryRegion source = pd.register_memory(matrix.data(), sizeof matrix);
  const MemoryRegion destination = pd.register_memory(column.data(), sizeof column);
  receiver.post_recv(destination.slice());

  // Each round takes one cell, and passes over the rest of a row.
  const mlx5::MemoryKey key = mlx5::create_key(pd);
  const std::array strides{mlx5::Stride{.memory = source.slice(wanted_column * sizeof(Cell)),
                                        .length = sizeof(Cell),
                                        .skip = (columns - 1) * sizeof(Cell)}};
  mlx5::Batch batch(sender);
  batch.map_interleaved(key, Access::local_write, strides, rows);
  batch.send(key.slice()).signaled();
  batch.submit();
  sender.send_cq().wait(10s).check();
  receiver.recv_cq().wait(10s).check();

  std::cout << "Column " << wanted_column << " of a " << rows << " x " << columns
            << " matrix, in one message:";
  for (const Cell cell : column) std::cout << ' ' << cell;
  std::cout << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "strided-gather: " << error.what() << '\n';
  return 1;
}
