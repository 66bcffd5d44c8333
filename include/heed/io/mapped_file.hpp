#pragma once

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "heed/io/text.hpp"

#if defined(_WIN32)
#include <windows.h>
#undef min  // With Microsoft's headers these arrive only now, after enter.inl.
#undef max
#undef small
#else
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace heed::detail {

/// A file's bytes, and how to complain about them.
struct FileBytes {
  const char* function;
  std::string name;  // quoted
  std::span<const std::byte> bytes;

  Index size() const { return std::ssize(bytes); }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

  [[noreturn]] void refuse(std::initializer_list<MessagePart> parts) const { fail(function, {name, " ", join(parts)}); }

  [[noreturn]] void refuse_as_cut(MessagePart needed) const {
    refuse({"is cut short: it has ", size(), " bytes, but needs ", needed, "; download or write it again"});
  }

  /// Names the files that are often met in place of the expected one.
  void refuse_impostors(std::string_view expected) const {
    std::string_view start = text().substr(0, 256);
    if (start.empty()) refuse({"is empty; download or write it again"});
    if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
    if (start.starts_with("version https://git-lfs"))
      refuse({"is a Git LFS pointer, not the data; run `git lfs pull` in its repository"});
    const bool pickle = start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
    if (start.starts_with("PK\x03\x04") && start.find(".npy") != std::string_view::npos)
      refuse({"is a NumPy .npz archive; unzip it and read one .npy"});
    if (pickle || start.starts_with("PK\x03\x04")) {
      refuse({"is a pickle or a zip archive, as torch.save writes, not ", expected,
              "; convert it with safetensors.torch.save_file"});
    }
    if (start.starts_with("GGUF")) refuse({"is a GGUF file, not ", expected, "; open it as a Checkpoint"});
    if (start.starts_with("<!") || start.starts_with("<html"))
      refuse({"is a web page, not ", expected, "; download the raw file"});
  }
};

/// A read-only mapping, so that opening a large file costs nothing until its bytes are read. Copies share it.
class MappedFile : public FileBytes {
 public:
  MappedFile(const char* caller, const std::filesystem::path& path) : FileBytes{caller, quote_path(path), {}} {
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::status(path, error);
    if (status.type() == std::filesystem::file_type::not_found) refuse({"does not exist"});
    if (!error && !is_regular_file(status))
      refuse({is_directory(status) ? "is a folder, not a file" : "is not a regular file"});
    const std::uintmax_t stored = error ? 0 : std::filesystem::file_size(path, error);
    if (!error && stored > most_bytes) refuse({"has ", stored, " bytes, but this platform can map only ", most_bytes});
    const auto length = static_cast<std::size_t>(stored);
    if (!error && length > 0) error = map(path, length);
    if (error) refuse({"cannot be read: ", error.message()});
    bytes = {static_cast<const std::byte*>(mapping_.get()), length};
  }

  /// If these bytes are this file's, lets the system take back the memory around them. They can still be read again.
  void release([[maybe_unused]] const std::byte* first, [[maybe_unused]] Index count) const {
#if defined(MADV_DONTNEED) && !defined(__EMSCRIPTEN__)  // Its mappings are copies.
    if (std::less()(first, bytes.data()) || !std::less()(first, bytes.data() + size())) return;
    constexpr Index reach = Index{2} << 20;  // A read may have mapped this much around it.
    const Index begin = max((first - bytes.data()) / reach - 1, 0) * reach;
    const Index end = min(first - bytes.data() + count + reach, size());
    ::madvise(static_cast<std::byte*>(mapping_.get()) + begin, to_size(end - begin), MADV_DONTNEED);
#endif
  }

 private:
#if defined(_WIN32)
  std::error_code map(const std::filesystem::path& path, std::size_t length) {
    const HANDLE file = CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                                    OPEN_EXISTING, 0, nullptr);
    const HANDLE section =
        file == INVALID_HANDLE_VALUE ? nullptr : CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr);
    void* address = section == nullptr ? nullptr : MapViewOfFile(section, FILE_MAP_READ, 0, 0, length);
    const std::error_code error(address == nullptr ? static_cast<int>(GetLastError()) : 0, std::system_category());
    if (section != nullptr) CloseHandle(section);
    if (file != INVALID_HANDLE_VALUE) CloseHandle(file);
    if (!error) mapping_ = {address, [](void* start) { UnmapViewOfFile(start); }};
    return error;
  }
#else
  std::error_code map(const std::filesystem::path& path, std::size_t length) {
    const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    void* address = file < 0 ? MAP_FAILED : ::mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file, 0);
    const std::error_code error(address == MAP_FAILED ? errno : 0, std::generic_category());
    if (file >= 0) ::close(file);
    if (!error) mapping_ = {address, [length](void* start) { ::munmap(start, length); }};
    return error;
  }
#endif

  std::shared_ptr<void> mapping_;
};

}  // namespace heed::detail
