#include "soft/strict/memory/imports.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <span>

#include "soft/os/user_memory.hpp"

namespace verbsmith::soft::strict {
namespace {

#if defined(__x86_64__)
constexpr std::array<unsigned, 2> import_relocations{R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT};
constexpr unsigned pointer_relocation = R_X86_64_64;
#elif defined(__aarch64__)
constexpr std::array<unsigned, 2> import_relocations{R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT};
constexpr unsigned pointer_relocation = R_AARCH64_ABS64;
#else
constexpr std::array<unsigned, 0> import_relocations{};
constexpr unsigned pointer_relocation = ~0U;
#endif

constinit ImportHooks import_hooks{};
void (*real_free)(void*) = nullptr;
void* (*real_realloc)(void*, std::size_t) = nullptr;
std::size_t (*real_usable_size)(void*) = nullptr;
void (*real_exit)(int) = nullptr;

void watched_free(void* block) {
  if (block != nullptr)
    import_hooks.on_free(Range::of(block, real_usable_size(block)),
                         reinterpret_cast<std::uintptr_t>(__builtin_return_address(0)));
  real_free(block);
}

void* reallocate(void* block, std::size_t size, void* caller) {
  Range freed = Range::of(block, block != nullptr ? real_usable_size(block) : 0);
  void* const result = real_realloc(block, size);
  if (freed.size() == 0 || (result == nullptr && size != 0)) return result;
  if (reinterpret_cast<std::uintptr_t>(result) == freed.start) freed.start += real_usable_size(result);
  if (freed.start < freed.end) import_hooks.on_free(freed, reinterpret_cast<std::uintptr_t>(caller));
  return result;
}

void* watched_realloc(void* block, std::size_t size) {
  return reallocate(block, size, __builtin_return_address(0));
}

void* watched_reallocarray(void* block, std::size_t count, std::size_t size) {
  if (!__builtin_mul_overflow(count, size, &size))
    return reallocate(block, size, __builtin_return_address(0));
  errno = ENOMEM;
  return nullptr;
}

void watched_exit(int status) { real_exit(import_hooks.exit_status(status)); }

void* hook_for(std::string_view symbol) noexcept {
  if (symbol == "free" && real_free != nullptr) return reinterpret_cast<void*>(watched_free);
  if (symbol == "realloc" && real_free != nullptr) return reinterpret_cast<void*>(watched_realloc);
  if (symbol == "reallocarray" && real_free != nullptr) return reinterpret_cast<void*>(watched_reallocarray);
  return (symbol == "_exit" || symbol == "_Exit") && real_exit != nullptr
             ? reinterpret_cast<void*>(watched_exit)
             : nullptr;
}

/// For a variable that was initialised with a function. Null unless it still holds one that has a hook.
void* hook_in_place_of(const void* function) noexcept {
  if (real_free == nullptr) return nullptr;
  if (function == reinterpret_cast<void*>(real_free)) return reinterpret_cast<void*>(watched_free);
  return function == reinterpret_cast<void*>(real_realloc) ? reinterpret_cast<void*>(watched_realloc)
                                                           : nullptr;
}

/// Returns the module that defines it. A program that takes a function's address may stand in for it with a
/// stub, which would lead back to the hook.
template <typename Function>
const void* find_definition(Function*& function, const char* name) noexcept {
  for (void* scope : {RTLD_DEFAULT, RTLD_NEXT}) {
    void* address = ::dlsym(scope, name);
    Dl_info module{};
    const ElfW(Sym)* symbol = nullptr;
    if (address == nullptr ||
        ::dladdr1(address, &module, reinterpret_cast<void**>(const_cast<ElfW(Sym)**>(&symbol)),
                  RTLD_DL_SYMENT) == 0 ||
        symbol == nullptr || symbol->st_shndx == SHN_UNDEF)
      continue;
    function = reinterpret_cast<Function*>(address);
    return module.dli_fbase;
  }
  return nullptr;
}

/// Where a look at the modules has got to.
struct ImportSurvey {
  unsigned long long loads = 0;
  bool is_complete = true;
  bool has_failed = false;
};

class Module {
 public:
  explicit Module(const dl_phdr_info& info) noexcept : base_(info.dlpi_addr) {
    for (const auto& segment : std::span(info.dlpi_phdr, info.dlpi_phnum)) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(base_ + segment.p_vaddr);
           entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag >= 0 && entry->d_tag < DT_NUM) values_[entry->d_tag] = entry->d_un.d_val;
        if (entry->d_tag == DT_RELACOUNT) relative_count_ = entry->d_un.d_val;
      }
    }
  }

  void hook(ImportSurvey& survey) const noexcept {
    if (values_[DT_PLTREL] == DT_RELA) hook(relocations(DT_JMPREL, DT_PLTRELSZ), survey);
    const auto others = relocations(DT_RELA, DT_RELASZ);
    hook(others.subspan(std::min(relative_count_, others.size())), survey);
  }

 private:
  /// The loader has added the base to these, unless they are in a page that it cannot write.
  template <typename Entry>
  [[nodiscard]] const Entry* table(int tag) const noexcept {
    return reinterpret_cast<const Entry*>(values_[tag] < base_ ? base_ + values_[tag] : values_[tag]);
  }
  [[nodiscard]] std::span<const ElfW(Rela)> relocations(int tag, int size_tag) const noexcept {
    return {table<ElfW(Rela)>(tag), values_[size_tag] / sizeof(ElfW(Rela))};
  }

  void hook(std::span<const ElfW(Rela)> relocations, ImportSurvey& survey) const noexcept {
    for (const auto& relocation : relocations) {
      if (ELF64_R_TYPE(relocation.r_info) == pointer_relocation) hook_variable(relocation, survey);
      if (std::ranges::count(import_relocations, ELF64_R_TYPE(relocation.r_info)) == 0) continue;
      const auto& symbol = table<ElfW(Sym)>(DT_SYMTAB)[ELF64_R_SYM(relocation.r_info)];
      // The allocator's own calls are none of the program's.
      void* const hook =
          symbol.st_shndx == SHN_UNDEF ? hook_for(table<char>(DT_STRTAB) + symbol.st_name) : nullptr;
      auto* const slot = reinterpret_cast<void**>(base_ + relocation.r_offset);
      if (hook == nullptr || *slot == hook) continue;
      // Another thread is loading it, and has yet to fill this in.
      constexpr std::uintptr_t largest_module = std::uintptr_t{1} << 32;
      if (base_ >= largest_module && reinterpret_cast<std::uintptr_t>(*slot) < largest_module) {
        survey.is_complete = false;
      } else if (!store(slot, hook)) {
        survey.has_failed = true;
      }
    }
  }

  /// Such as a table of an allocator's functions. One that lies within code is left alone.
  void hook_variable(const ElfW(Rela) & relocation, ImportSurvey& survey) const noexcept {
    const auto& symbol = table<ElfW(Sym)>(DT_SYMTAB)[ELF64_R_SYM(relocation.r_info)];
    if (symbol.st_shndx != SHN_UNDEF || (values_[DT_FLAGS] & DF_TEXTREL) != 0 ||
        relocation.r_offset % alignof(void*) != 0 ||
        hook_for(table<char>(DT_STRTAB) + symbol.st_name) == nullptr)
      return;
    auto* const variable = reinterpret_cast<void**>(base_ + relocation.r_offset);
    if (void* const hook = hook_in_place_of(*variable); hook != nullptr && !store(variable, hook))
      survey.has_failed = true;
  }

  static bool store(void** slot, void* hook) noexcept {
    if (copy_without_fault(reinterpret_cast<std::byte*>(slot), reinterpret_cast<const std::byte*>(&hook),
                           sizeof hook))
      return true;
    // If that failed for another reason than a page that the loader has protected, this would protect one.
    void* probe = nullptr;
    if (!copy_without_fault(reinterpret_cast<std::byte*>(&probe), reinterpret_cast<const std::byte*>(slot),
                            sizeof probe))
      return false;
    const Range page = Range::of(static_cast<const void*>(slot), sizeof hook).widened(::getpagesize());
    if (::syscall(SYS_mprotect, page.start, page.size(), PROT_READ | PROT_WRITE) != 0) return false;
    __atomic_store_n(slot, hook, __ATOMIC_RELEASE);
    ::syscall(SYS_mprotect, page.start, page.size(), PROT_READ);
    return true;
  }

  std::uintptr_t base_;
  std::array<std::uintptr_t, DT_NUM> values_{};
  std::size_t relative_count_ = 0;
};

}  // namespace

std::optional<std::string> prepare_import_hooks(ImportHooks hooks) {
  import_hooks = hooks;
  if (import_relocations.empty()) return "this kind of processor is not supported";
  find_definition(real_exit, "_exit");
  const void* allocator = find_definition(real_free, "free");
  if (allocator != nullptr && find_definition(real_realloc, "realloc") == allocator &&
      find_definition(real_usable_size, "malloc_usable_size") == allocator)
    return std::nullopt;
  real_free = nullptr;
  return "the program's allocator has no malloc_usable_size";
}

bool hook_imports() noexcept {
  static unsigned long long hooked_loads = 0;
  const int callers_errno = errno;
  ImportSurvey survey;
  ::dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* argument) {
        auto& survey = *static_cast<ImportSurvey*>(argument);
        survey.loads = module->dlpi_adds;
        if (survey.loads == hooked_loads) return 1;
        Module(*module).hook(survey);
        return 0;
      },
      &survey);
  if (survey.is_complete) hooked_loads = survey.loads;
  errno = callers_errno;
  return !survey.has_failed;
}

}  // namespace verbsmith::soft::strict
