// The one way in which the library and its programs write a file.
#pragma once

#include <charconv>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "heed/io/draft_file.hpp"
#include "heed/io/text.hpp"

namespace heed::detail {

/// A path to write to. Symbolic links are followed. A regular file is then replaced by a complete draft, so that a
/// failure leaves the old one whole. A stream is written through: a device, a pipe, or an open descriptor such as
/// /dev/stdout, even if that is redirected to a file.
class OutputFile {
 public:
  /// Refuses what can be seen to be unwritable, and changes nothing.
  OutputFile(const char* function, const std::filesystem::path& path) : function_(function), name_(quote_path(path)) {
    namespace fs = std::filesystem;
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (status.type() == fs::file_type::none) refuse(error.message());
    if (is_directory(status) || !path.has_filename()) refuse("it names a folder, not a file");
    follow_links(path);
    is_stream_ = is_stream_ || (exists(status) && !is_regular_file(status));
    if (exists(status) && !permits_writing(status)) refuse("it is read-only, or is not this user's to replace");
  }

  /// The absolute path, with no symbolic link in it.
  const std::filesystem::path& target() const { return target_; }

  /// Also refuses a file whose folder would not take a draft, for a program that wants to know before it starts work.
  void check() const {
    if (is_stream_) return;
    const DraftFile draft(target_);
    if (draft.stream() == nullptr) refuse(last_error().message());
  }

  void write(const std::vector<std::string_view>& parts) const {
    std::error_code error;
    if (is_stream_) {
      std::FILE* stream = open_stream();
      error = write_parts(stream, parts);
      if (stream != nullptr && std::fclose(stream) != 0 && !error) error = last_error();
    } else {
      DraftFile draft(target_);
      error = write_parts(draft.stream(), parts);
      if (!error) error = draft.commit();
    }
    if (error) refuse(error.message());
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const { fail(function_, {name_, " cannot be written: ", why}); }

  /// Goes a link at a time, since the last may lead to a file that is yet to be made, and since a link in a process's
  /// table of descriptors stands for an open stream and not for the name that it shows.
  void follow_links(const std::filesystem::path& path) {
    namespace fs = std::filesystem;
    std::error_code error;
    target_ = fs::absolute(path, error);
    for (int links = 0; !error && links < 64; ++links) {
      const fs::path folder = fs::canonical(target_.parent_path(), error);
      if (error || !is_directory(folder, error))
        refuse(join({"there is no folder ", quote_path(target_.parent_path())}));
      target_ = folder / target_.filename();
      if (fs::equivalent(folder, "/dev/fd", error)) {
        const std::string number = target_.filename().string();
        std::from_chars(number.data(), number.data() + number.size(), descriptor_);
        if (!exists(target_, error)) refuse("that descriptor is not open");
      }
      is_stream_ = descriptor_ >= 0 || folder.generic_u8string().starts_with(u8"/proc/");
      if (is_stream_ || !is_symlink(target_, error)) return;
      target_ = folder / fs::read_symlink(target_, error);
    }
    refuse(error ? error.message() : "it goes through too many links");
  }

#if defined(_WIN32)
  static bool permits_writing(const std::filesystem::file_status& status) {
    return (status.permissions() & std::filesystem::perms::owner_write) != std::filesystem::perms::none;
  }

  std::FILE* open_stream() const { return _wfopen(target_.c_str(), L"ab"); }
#else
  bool permits_writing(const std::filesystem::file_status& /*status*/) const {
    if (descriptor_ >= 0) return (::fcntl(descriptor_, F_GETFL) & O_ACCMODE) != O_RDONLY;
    struct stat folder {};
    struct stat file {};
    if (!is_stream_ && ::stat(target_.parent_path().c_str(), &folder) == 0 && ::stat(target_.c_str(), &file) == 0) {
      const uid_t user = ::geteuid();  // In a folder such as /tmp, only its owner may replace a file.
      if ((folder.st_mode & S_ISVTX) != 0 && user != 0 && user != file.st_uid && user != folder.st_uid) return false;
    }
    return ::faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) == 0;
  }

  /// Opening a descriptor's path again would lose its position, so the descriptor itself is used.
  std::FILE* open_stream() const {
    if (descriptor_ < 0) return std::fopen(target_.c_str(), "ab");
    if (descriptor_ == STDOUT_FILENO) std::fflush(stdout);
    return ::fdopen(::dup(descriptor_), "wb");
  }
#endif

  /// `stream` is null if it failed to open.
  static std::error_code write_parts(std::FILE* stream, const std::vector<std::string_view>& parts) {
    if (stream == nullptr) return last_error();
    for (const std::string_view part : parts) {
      if (!part.empty() && std::fwrite(part.data(), part.size(), 1, stream) != 1) return last_error();
    }
    return std::fflush(stream) == 0 ? std::error_code() : last_error();
  }

  const char* function_;
  std::string name_;  // quoted
  std::filesystem::path target_;
  bool is_stream_ = false;
  int descriptor_ = -1;  // if the path names one of this process's
};

}  // namespace heed::detail
