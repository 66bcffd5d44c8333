#include "support/support.hpp"

#include <fstream>
#include <map>
#include <sstream>

namespace heed::test {

void Values::read(const detail::WideView& x) {
  detail::for_each_index(x.extents, [&](const Extents<detail::max_rank>& at) {
    const Index offset = std::inner_product(at.begin(), at.end(), x.strides.begin(), Index{0});
    elements.push_back(detail::read_element<double>(x.type, x.data + offset * detail::element_size(x.type)));
  });
}

::testing::AssertionResult close(const Values& actual, const Values& expected, double tolerance) {
  if (actual.elements.size() != expected.elements.size() ||
      (!actual.shape.empty() && !expected.shape.empty() && actual.shape != expected.shape)) {
    return ::testing::AssertionFailure() << detail::join({"the shape is ", std::span(actual.shape), ", not ",
                                                          std::span(expected.shape), " (", expected.elements.size(),
                                                          " elements)"});
  }
  double largest = 1;
  for (const double value : expected.elements)
    largest = std::isfinite(value) ? std::fmax(largest, std::abs(value)) : largest;
  for (std::size_t i = 0; i < actual.elements.size(); ++i) {
    const double a = actual.elements[i];
    const double b = expected.elements[i];
    if (a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * largest) continue;
    return ::testing::AssertionFailure() << detail::join(
               {"element ", i, " of ", std::span(actual.shape), " is ", a, ", not ", b, " +- ", tolerance * largest});
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult refuses(const std::function<void()>& call, std::string_view words) {
  try {
    call();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.starts_with("heed::") && message.find(words) != std::string_view::npos)
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message is: " << message;
  }
  return ::testing::AssertionFailure() << "nothing was refused";
}

std::filesystem::path source_path(const std::string& relative) {
  return std::filesystem::path(HEED_SOURCE_DIR) / relative;
}

const Checkpoint& fixture(const std::string& name) {
  static std::map<std::string, Checkpoint> open;
  return open.try_emplace(name, source_path("tests/fixtures/" + name + ".safetensors")).first->second;
}

static void set_isa(const std::string& name) {
#if defined(_WIN32)
  _putenv_s("HEED_ISA", name.c_str());
#else
  setenv("HEED_ISA", name.c_str(), 1);
#endif
}

IsaScope::IsaScope(const std::string& name) { set_isa(name); }
IsaScope::~IsaScope() { set_isa(before_); }

Folder::Folder()
    : path_(std::filesystem::temp_directory_path() /
            detail::path_from_utf8("heed caf\xC3\xA9 " + std::to_string(std::random_device()()))) {
  create_directories(path_);
}

Folder::~Folder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

std::filesystem::path Folder::write(const std::string& name, std::string_view bytes) const {
  std::ofstream(path_ / name, std::ios::binary) << bytes;
  return path_ / name;
}

std::string contents(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

}  // namespace heed::test
