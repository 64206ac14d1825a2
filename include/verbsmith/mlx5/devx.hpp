// DevX: commands to the card's firmware, in the layouts of NVIDIA's programming manual. The context needs
// `OpenFlags::devx`. A command and its answer have 16 to 65535 bytes each.
// Threads: any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "verbsmith/flags.hpp"
#include "verbsmith/mlx5/device.hpp"

namespace verbsmith::mlx5 {

/// The bytes of a command.
using Command = std::span<const std::byte>;
/// The bytes that the firmware answers with.
using Answer = std::vector<std::byte>;

/// The firmware refused a command. `code()` is the kernel's errno, which is usually EREMOTEIO.
/// Man: mlx5dv_devx_obj_create(3).
class DevxError : public Error {
 public:
  /// Adds to `error` what the command and its answer say.
  DevxError(const Error& error, std::uint16_t opcode, std::uint8_t status, std::uint32_t syndrome) noexcept
      : Error(error), syndrome_(syndrome), opcode_(opcode), status_(status) {}

  /// That of the command.
  [[nodiscard]] std::uint16_t opcode() const noexcept { return opcode_; }
  /// The kind of refusal, such as 3 for a bad parameter. It is never 0.
  [[nodiscard]] std::uint8_t status() const noexcept { return status_; }
  /// Tells NVIDIA which check of the firmware failed.
  [[nodiscard]] std::uint32_t syndrome() const noexcept { return syndrome_; }

 private:
  std::uint32_t syndrome_;
  std::uint16_t opcode_;
  std::uint8_t status_;
};

/// Sends a command that concerns no object, such as QUERY_HCA_CAP.
/// Throws: DevxError if the firmware refuses it. EINVAL for an impossible size, EOPNOTSUPP for a device that
/// is not mlx5, or the kernel's errno.
/// Man: mlx5dv_devx_general_cmd(3).
Answer devx_command(const Context& context, Command command, std::size_t answer_size);

/// Sends a query about an object of ordinary verbs.
/// Throws: as `devx_command`.
/// Man: mlx5dv_devx_qp_query(3).
[[nodiscard]] Answer devx_query(const QueuePair& qp, Command command, std::size_t answer_size);
[[nodiscard]] Answer devx_query(const CompletionQueue& cq, Command command, std::size_t answer_size);
[[nodiscard]] Answer devx_query(const SharedReceiveQueue& srq, Command command, std::size_t answer_size);
[[nodiscard]] Answer devx_query(const WorkQueue& queue, Command command, std::size_t answer_size);
[[nodiscard]] Answer devx_query(const IndirectionTable& table, Command command, std::size_t answer_size);

/// Sends a command that changes an object of ordinary verbs. libmlx5 does not learn of the change.
/// Throws: as `devx_command`.
/// Man: mlx5dv_devx_qp_modify(3).
Answer devx_modify(const QueuePair& qp, Command command, std::size_t answer_size);
Answer devx_modify(const CompletionQueue& cq, Command command, std::size_t answer_size);
Answer devx_modify(const SharedReceiveQueue& srq, Command command, std::size_t answer_size);
Answer devx_modify(const WorkQueue& queue, Command command, std::size_t answer_size);
Answer devx_modify(const IndirectionTable& table, Command command, std::size_t answer_size);

/// An object of the firmware's, which `create_devx_object` makes. If another one still uses it when its last
/// handle goes, it is destroyed after that one.
/// Man: mlx5dv_devx_obj_create(3).
class DevxObject : public Handle<DevxObject, mlx5dv_devx_obj> {
 public:
  using Handle::Handle;

  /// The answer to the command that created it, which holds its number. Empty if it was imported or adopted.
  [[nodiscard]] const Answer& answer() const;
  /// Sends a query about it.
  /// Throws: as `devx_command`.
  [[nodiscard]] Answer query(Command command, std::size_t answer_size) const;
  /// Sends a command that changes it.
  /// Throws: as `devx_command`.
  Answer modify(Command command, std::size_t answer_size) const;
  /// What `import_devx_object` takes.
  /// Throws: EOPNOTSUPP if libmlx5 is too old.
  /// Man: mlx5dv_devx_obj_export(3).
  [[nodiscard]] std::vector<std::byte> export_bytes() const;
};

/// Creates an object by a command such as CREATE_CQ. `parents` holds what the command names by number: its
/// PD, umems, UAR and other objects.
/// Throws: as `devx_command`.
/// Man: mlx5dv_devx_obj_create(3).
[[nodiscard]] DevxObject create_devx_object(const Context& context, Command command, std::size_t answer_size,
                                            Parents parents = {});
/// Another handle to an object, in a context that shares the exporter's command descriptor. It does not
/// destroy the object, nor keep it alive.
/// Throws: EINVAL for bytes of the wrong size. EOPNOTSUPP for a device
/// that is not mlx5, or if libmlx5 is too old.
/// Man: mlx5dv_devx_obj_export(3).
[[nodiscard]] DevxObject import_devx_object(const Context& context, std::span<const std::byte> exported);

/// For `register_umem`.
/// Man: mlx5dv_devx_umem_reg(3).
struct UmemOptions {
  Access access = Access::local_write;        ///< what the card may do
  std::optional<std::uint64_t> page_sizes{};  ///< a bit for each size of page that the card may map it with
  std::optional<int> dmabuf{};  ///< the memory lies in this dma-buf, and its address is an offset
  Parents keep_alive{};         ///< such as the owner of the memory
};

/// Memory that commands name by its id, for the rings and doorbell records of their queues. If an object
/// still uses it when its last handle goes, it is deregistered after that one.
/// Man: mlx5dv_devx_umem_reg(3).
class Umem : public Handle<Umem, mlx5dv_devx_umem> {
 public:
  using Handle::Handle;

  /// What commands name it by.
  [[nodiscard]] std::uint32_t id() const { return checked()->umem_id; }
  /// Its memory. Empty if that lies in a dma-buf, or if it was imported or adopted.
  [[nodiscard]] std::span<std::byte> bytes() const;
  /// What `import_umem` takes.
  /// Throws: EOPNOTSUPP if libmlx5 is too old.
  /// Man: mlx5dv_devx_umem_export(3).
  [[nodiscard]] std::vector<std::byte> export_bytes() const;
};

/// Registers the program's memory, which must outlive the result.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `context` is empty, or the driver's errno if it
/// refuses.
/// Man: mlx5dv_devx_umem_reg(3).
[[nodiscard]] Umem register_umem(const Context& context, std::span<std::byte> memory,
                                 UmemOptions options = {});
/// Registers zeroed pages of its own.
/// Throws: as `register_umem`, or ENOMEM.
/// Man: mlx5dv_devx_umem_reg(3).
[[nodiscard]] Umem allocate_umem(const Context& context, std::size_t size, UmemOptions options = {});
/// Another handle to a umem, as `import_devx_object` gives for an object.
/// Throws: as `import_devx_object`.
/// Man: mlx5dv_devx_umem_export(3).
[[nodiscard]] Umem import_umem(const Context& context, std::span<const std::byte> exported);

/// How many bytes `export_bytes` gives for each kind.
/// Man: mlx5dv_get_export_sizes(3).
struct ExportSizes {
  std::uint32_t var = 0;     ///< of a Var
  std::uint32_t umem = 0;    ///< of a Umem
  std::uint32_t object = 0;  ///< of a DevxObject
};

/// Asks libmlx5.
/// Throws: EOPNOTSUPP if that is missing or too old.
/// Man: mlx5dv_get_export_sizes(3).
[[nodiscard]] ExportSizes export_sizes();

}  // namespace verbsmith::mlx5
