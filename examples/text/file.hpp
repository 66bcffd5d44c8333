// Text files, as people really save them.
#pragma once

#include <array>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "unicode.hpp"

namespace text {

inline std::string quote_path(const std::filesystem::path& path) {
  const std::u8string utf8 = path.u8string();
  return quote(std::string(utf8.begin(), utf8.end()));
}

/// A UTF-8 file, or a pipe, without its byte-order mark. Reading stops as soon as it is seen to be too large or not
/// text.
inline std::string read_file(const std::filesystem::path& path, std::size_t most_bytes = std::string::npos) {
  const auto refusal = [&](const std::string& why) { return std::runtime_error(quote_path(path) + " " + why); };
  std::error_code ignored;
  if (is_directory(path, ignored)) throw refusal("is a folder, not a file");
  std::ifstream file(path, std::ios::binary);
  if (!file) throw refusal(exists(path, ignored) ? "cannot be read" : "does not exist");
  std::string bytes;
  for (std::array<char, 1 << 16> block; file.read(block.data(), block.size()).gcount() > 0;) {
    const std::string_view more(block.data(), static_cast<std::size_t>(file.gcount()));
    bytes += more;
    if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") || more.find('\0') != std::string::npos)
      throw refusal("holds zero bytes, so it is UTF-16 or is not text; save it as UTF-8");
    if (bytes.size() > most_bytes)
      throw refusal("is larger than the limit of " + std::to_string(most_bytes) + " bytes");
  }
  if (file.bad()) throw refusal("cannot be read to its end");
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

struct Line {
  std::size_t number;
  std::string text;
};

/// The lines that are not blank. A line may end in LF, CRLF or CR.
inline std::vector<Line> read_lines(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  std::vector<Line> lines;
  for (std::size_t at = 0, number = 1; at < bytes.size(); ++number) {
    const std::size_t end = std::min(bytes.find_first_of("\r\n", at), bytes.size());
    std::string line = bytes.substr(at, end - at);
    if (!is_utf8(line)) {
      throw std::runtime_error("line " + std::to_string(number) + " of " + quote_path(path) +
                               " is not UTF-8; save the file as UTF-8");
    }
    if (line.find_first_not_of(" \t") != std::string::npos) lines.push_back({number, std::move(line)});
    at = end + (bytes.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  return lines;
}

}  // namespace text
