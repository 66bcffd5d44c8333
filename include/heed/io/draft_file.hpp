// A new file that takes the place of another only once it is complete.
#pragma once

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <string>
#include <system_error>
#include <utility>

#include "heed/core/error.hpp"

#if !defined(_WIN32)
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace heed::detail {

inline std::error_code last_error() { return {errno, std::generic_category()}; }

/// On Linux a draft has no name until it is committed, so not even a killed process leaves one behind. Elsewhere, and
/// on file systems that cannot do that, it is a hidden file beside its target.
class DraftFile {
 public:
  /// If it cannot be made, `stream()` is null and `errno` says why.
  explicit DraftFile(std::filesystem::path target)
      : target_(std::move(target)), path_(target_.parent_path() / join({".heed-", std::random_device()(), ".part"})) {
    create();
  }
  DraftFile(DraftFile&&) = delete;
  ~DraftFile() {
    std::error_code ignored;
    if (stream_ != nullptr) std::fclose(stream_);
    if (named_) std::filesystem::remove(path_, ignored);
  }

  std::FILE* stream() const { return stream_; }

  /// Puts the flushed draft in its target's place.
  std::error_code commit() {
#if !defined(_WIN32)
    if (::fsync(fileno(stream_)) != 0 && errno != EINVAL) return last_error();
    if (!named_) {
      const std::string self = join({"/proc/self/fd/", fileno(stream_)});
      const auto link = [&](const auto& as) {
        return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, as.c_str(), AT_SYMLINK_FOLLOW) == 0;
      };
      if (link(target_)) return {};  // A link cannot replace a file, so an old one needs the rename below.
      named_ = link(path_);
      if (!named_) return last_error();
    }
#endif
    if (std::fclose(std::exchange(stream_, nullptr)) != 0) return last_error();
    std::error_code error;
    std::filesystem::rename(path_, target_, error);
    named_ = static_cast<bool>(error);
    return error;
  }

 private:
#if defined(_WIN32)
  void create() {
    stream_ = _wfopen(path_.c_str(), L"wb");
    named_ = stream_ != nullptr;
  }
#else
  /// The draft of an existing file starts private, and gets that file's owner and mode before it holds any data.
  void create() {
    struct stat old {};
    const bool replaces = ::stat(target_.c_str(), &old) == 0;
    const mode_t first_mode = replaces ? 0600 : 0666;
    int file = -1;
#if defined(O_TMPFILE)
    if (::access("/proc/self/fd", F_OK) == 0)
      file = ::open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, first_mode);
#endif
    if (file < 0) {
      file = ::open(path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, first_mode);
      named_ = file >= 0;
    }
    if (file < 0) return;
    if (replaces) {
      const bool same_group =
          ::fchown(file, old.st_uid, old.st_gid) == 0 || ::fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0;
      const mode_t group = same_group ? old.st_mode & 070 : (old.st_mode & 07) << 3;  // Another group counts as others.
      ::fchmod(file, (old.st_mode & 0707) | group);
    }
    stream_ = ::fdopen(file, "wb");
    if (stream_ == nullptr) ::close(file);
  }
#endif

  std::filesystem::path target_;  // absolute
  std::filesystem::path path_;
  std::FILE* stream_ = nullptr;
  bool named_ = false;  // `path_` exists, and is ours to remove
};

}  // namespace heed::detail
