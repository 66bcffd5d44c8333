// A file that is read in pieces. It is not mapped: a mapping kills the process if its file is cut short, and shows
// other values if that is overwritten.
#pragma once

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>

#include "heed/io/text.hpp"

#if defined(_WIN32)
#include <windows.h>
#undef min  // With Microsoft's headers these arrive only now, after enter.inl.
#undef max
#undef small
#else
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace heed::detail {

inline constexpr Index max_stored_axes = 32;

#if defined(_WIN32)
/// Windows lets no one write to the file while this is open.
class FileHandle {
 public:
  explicit FileHandle(const std::filesystem::path& path)
      : file_(CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr, OPEN_EXISTING, 0,
                          nullptr)) {}
  FileHandle(FileHandle&&) = delete;
  ~FileHandle() { CloseHandle(file_); }

  static std::error_code last_error() { return {static_cast<int>(GetLastError()), std::system_category()}; }
  bool is_open() const { return file_ != INVALID_HANDLE_VALUE; }
  void wait_until_changes_show() const {}
  bool has_changed() const { return false; }

  Index read_some(Index offset, Index count, char* to) const {
    OVERLAPPED at{};
    at.Offset = static_cast<DWORD>(offset);
    at.OffsetHigh = static_cast<DWORD>(std::int64_t{offset} >> 32);
    DWORD done = 0;
    return ReadFile(file_, to, static_cast<DWORD>(count), &done, &at) ? static_cast<Index>(done) : -1;
  }

 private:
  HANDLE file_;
};
#else
class FileHandle {
 public:
  explicit FileHandle(const std::filesystem::path& path) : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {}
  FileHandle(FileHandle&&) = delete;
  ~FileHandle() { ::close(file_); }

  static std::error_code last_error() { return {errno, std::generic_category()}; }
  bool is_open() const { return file_ >= 0; }

  /// A file's times move in ticks of up to 10 ms, so a write in the same tick as the last one would not show.
  void wait_until_changes_show() const {
    const auto age = std::chrono::system_clock::now().time_since_epoch() - opened_.changed;
    if (age.count() >= 0) std::this_thread::sleep_for(std::chrono::milliseconds(11) - age);
  }

  /// `cp -p` can leave the time of the last write as it was, but not that of the last change. To rename another file
  /// over this one is a change too, but a harmless one, and it shows in the count of links.
  bool has_changed() const {
    const Status now = status();
    return now.size != opened_.size || now.written != opened_.written ||
           (now.changed != opened_.changed && now.links == opened_.links);
  }

  /// Returns how many bytes were read: 0 at the end of the file, and -1 on an error.
  Index read_some(Index offset, Index count, char* to) const { return ::pread(file_, to, to_size(count), offset); }

 private:
  struct Status {
    std::int64_t size;
    std::uint64_t links;
    std::chrono::nanoseconds written;
    std::chrono::nanoseconds changed;
  };

  Status status() const {
    struct stat file {};
    if (is_open()) ::fstat(file_, &file);
    const auto time = [](timespec t) { return std::chrono::seconds(t.tv_sec) + std::chrono::nanoseconds(t.tv_nsec); };
#if defined(__APPLE__)
    return {file.st_size, file.st_nlink, time(file.st_mtimespec), time(file.st_ctimespec)};
#else
    return {file.st_size, file.st_nlink, time(file.st_mtim), time(file.st_ctim)};
#endif
  }

  int file_;
  Status opened_ = status();
};
#endif

/// A file's bytes as they were when it was opened, and how to complain about them. Any thread may read it.
class InputFile {
 public:
  /// So many of the first bytes are kept in memory. A smaller file is closed at once.
  static constexpr Index head_bytes = 1 << 18;

  InputFile(const char* caller, const std::filesystem::path& path) : function(caller), name(quote_path(path)) {
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::status(path, error);
    if (status.type() == std::filesystem::file_type::not_found) refuse({"does not exist"});
    if (!error && !is_regular_file(status))
      refuse({is_directory(status) ? "is a folder, not a file" : "is not a regular file"});
    if (!error && !handle_.emplace(path).is_open()) error = FileHandle::last_error();
    const std::uintmax_t stored = error ? 0 : std::filesystem::file_size(path, error);
    if (error) refuse({"cannot be read: ", error.message()});
    if (stored > most_bytes) refuse({"has ", stored, " bytes, but this platform can address only ", most_bytes});
    size_ = static_cast<Index>(stored);
    if (size_ > head_bytes) handle_->wait_until_changes_show();
    head_ = read(0, min(size_, head_bytes));
    if (size_ <= head_bytes) handle_.reset();
  }

  /// Bytes that stand for a file.
  InputFile(const char* caller, std::string label, std::string bytes)
      : function(caller), name(std::move(label)), size_(std::ssize(bytes)), head_(std::move(bytes)) {}

  Index size() const { return size_; }
  std::string_view head() const { return head_; }

  /// The bytes must lie within `size()`.
  void read(Index offset, Index count, void* destination) const {
    char* to = static_cast<char*>(destination);
    if (offset + count <= std::ssize(head_)) return void(std::copy_n(head_.data() + offset, count, to));
    Index done = 0;
    for (Index more = 1; done < count && more > 0; done += more) {
      more = handle_->read_some(offset + done, min(count - done, Index{1} << 30), to + done);
      if (more < 0) refuse({"cannot be read: ", FileHandle::last_error().message()});
    }
    if (done < count || handle_->has_changed()) refuse({"has changed since it was opened; open it again"});
  }

  std::string read(Index offset, Index count) const {
    std::string bytes(to_size(count), '\0');
    read(offset, count, bytes.data());
    return bytes;
  }

  [[noreturn]] void refuse(std::initializer_list<MessagePart> parts) const { fail(function, {name, " ", join(parts)}); }

  [[noreturn]] void refuse_as_cut(MessagePart needed) const {
    refuse({"is cut short: it has ", size(), " bytes, but needs ", needed, "; download or write it again"});
  }

  /// Names the files that are often met in place of the expected one.
  void refuse_impostors(std::string_view expected) const {
    std::string_view start = head().substr(0, 256);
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

  const char* function;
  std::string name;  // quoted

 private:
  std::optional<FileHandle> handle_;
  Index size_ = 0;
  std::string head_;
};

}  // namespace heed::detail
