#include <locale>
#include "support/support.hpp"

namespace heed::test {
namespace {

std::filesystem::path npy(const std::string& name) { return source_path("tests/fixtures/npy/" + name + ".npy"); }

TEST(Npy, ConvertsEveryTypeOrderAndVersion) {
  for (const char* name : {"f8", "big", "f2", "i8", "version1", "version2", "version3"}) {
    EXPECT_TRUE(equal(read_npy<float, 1>(npy(name)), {0, 1, 2, 3, 4, 5})) << name;
  }
  EXPECT_TRUE(equal(read_npy<float, 2>(npy("fortran")), Tensor<float, 2>({3, 2}, {0, 3, 1, 4, 2, 5})));
  EXPECT_TRUE(equal(read_npy<bool, 1>(npy("bool")), {0, 0, 0, 1, 1, 1}));
  EXPECT_EQ((read_npy<float, 0>(npy("scalar"))()), 2.5F);
  EXPECT_EQ((read_npy<float, 2>(npy("empty")).extents()), Extents<2>(0, 3));
}

TEST(Npy, AnEmptyArrayTakesNoTimeHoweverLongItsOtherAxes) {
  const Folder folder;
  const std::string header = "{'descr': '<u8', 'fortran_order': True, 'shape': (333333333661, 0, 3)}";
  const auto path = folder.write(
      "a.npy", "\x93NUMPY" + detail::little_endian(1, 2) + detail::little_endian(header.size(), 2) + header);
  const auto empty = read_npy<float, 3>(path);
  EXPECT_EQ(empty.extents(), Extents<3>(333333333661, 0, 3));
  write_npy(path, empty);
  EXPECT_EQ(npy_shape(path), (std::vector<Index>{333333333661, 0, 3}));
}

TEST(Npy, SaysWhatIsWrong) {
  const Folder folder;
  const std::string whole = contents(npy("f8"));
  EXPECT_REFUSED((read_npy<float, 2>(npy("f8"))), "is [6], but 2 axes were asked for");
  EXPECT_REFUSED((read_npy<float, 1>(npy("complex"))), "has the type '<c8'");
  EXPECT_REFUSED((read_npy<int, 0>(npy("scalar"))), "holds 2.5");
  EXPECT_REFUSED((read_npy<float, 1>(folder / "none.npy")), "none.npy' does not exist");
  EXPECT_REFUSED((read_npy<float, 1>(folder.write("text.npy", "1, 2, 3\n"))), "is not a .npy file");
  for (std::size_t size = 6; size < whole.size(); ++size)
    EXPECT_REFUSED((read_npy<float, 1>(folder.write("cut.npy", whole.substr(0, size)))), "is cut short");
  std::string huge = whole;
  huge.replace(huge.find("(6,)"), 30, "(4294967296, 4294967296), }   ");
  EXPECT_REFUSED((read_npy<float, 2>(folder.write("huge.npy", huge))), "which no file could hold");
}

struct GroupedDigits : std::numpunct<char> {
  std::string do_grouping() const override { return "\3"; }
};

TEST(Npy, WritesAPlainHeaderUnderAnyLocale) {
  const Folder folder;
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new GroupedDigits));
  write_npy(folder / "a.npy", Tensor<std::uint8_t, 2>({2621, 401}));
  std::locale::global(before);
  const std::string bytes = contents(folder / "a.npy");
  EXPECT_EQ(bytes.substr(10, 66), "{'descr': '|u1', 'fortran_order': False, 'shape': (2621, 401, ), }");
  EXPECT_EQ(bytes.size(), 128U + 2621U * 401U);
}

TEST(Npy, RoundTripsAnyLayoutAndKeepsTheOldFileOnFailure) {
  const Folder folder;
  const Eigen::MatrixXd m{{1, 2, 3}, {4, 5, 6}};
  write_npy(folder / "a.npy", m.cast<Bfloat>());
  EXPECT_TRUE(equal(read_npy<double, 2>(folder / "a.npy"), m));
  EXPECT_REFUSED(write_npy(folder / "a.npy" / "b.npy", m), "cannot be written");
  EXPECT_REFUSED(write_npy(folder.path(), m), "cannot be written");
  EXPECT_TRUE(equal(read_npy<double, 2>(folder / "a.npy"), m));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Npy, ReadsAnyTrueByteAsOneAndRefusesJunkInTheHeader) {
  const Folder folder;
  std::string bytes = contents(npy("bool"));
  bytes.back() = '\xFF';
  EXPECT_TRUE(equal(read_npy<float, 1>(folder.write("a.npy", bytes)), {0, 0, 0, 1, 1, 1}));
  bytes[bytes.find('}') + 1] = '{';
  EXPECT_REFUSED(npy_shape(folder.write("a.npy", bytes)), "damaged header");
}

TEST(Npy, ReadsAHeaderHoweverPythonSpeltIt) {
  const Folder folder;
  const auto file = [&](const std::string& header) {
    return folder.write("a.npy",
                        std::string("\x93NUMPY\1\0", 8) + detail::little_endian(header.size(), 2) + header + "\1\2");
  };
  for (const char* header : {"{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }  \n",
                             R"({"shape":(2L, ),"descr":"u1","fortran_order":True})"})
    EXPECT_TRUE(equal(read_npy<int, 1>(file(header)), {1, 2})) << header;
  EXPECT_REFUSED(npy_shape(file("{'descr': [('a', '|u1')], 'fortran_order': False, 'shape': (2,)}")),
                 "structured array");
  EXPECT_REFUSED(npy_shape(file("{'descr': '|u1', 'shape': (2,)}")), "must have just descr, fortran_order and shape");
  EXPECT_REFUSED(npy_shape(file("{'descr': '|u1', 'fortran_order': False, 'shape': (-2,)}")), "whole numbers");
}

}  // namespace
}  // namespace heed::test
