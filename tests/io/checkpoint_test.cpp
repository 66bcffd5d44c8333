#include <fstream>

#include "support/support.hpp"

namespace heed::test {
namespace {

using namespace std::string_literals;

std::string one_bfloat(const std::string& before = "") {
  return safetensors("{" + before + R"("w":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}})", "\x80\x3F");
}

TEST(Checkpoint, NeverTakesMetadataForATensor) {
  const Folder folder;
  for (const char* metadata :
       {"", R"("__metadata__":{},)", R"("__metadata__":null,)", R"("__metadata__":{"a":"{\"x\":{}}"},)"}) {
    const Checkpoint file(folder.write("a.safetensors", one_bfloat(metadata)));
    EXPECT_EQ(file.names(), std::vector{"w"s});
    EXPECT_TRUE(equal(file.read<float, 1>("w"), {1}));
  }
}

TEST(Checkpoint, ReadsUnalignedDataBesideTypesThatItCannot) {
  const Folder folder;
  const std::string header =
      R"({"a":{"dtype":"U8","shape":[3],"data_offsets":[0,3]},"b":{"dtype":"F32","shape":[2],"data_offsets":[3,11]},)"
      R"("c":{"dtype":"F8_E8M0","shape":[1],"data_offsets":[11,12]}})";
  for (const char* padding : {"", " "}) {
    const Checkpoint file(
        folder.write("a.safetensors", safetensors(header + padding, "\1\2\3\0\0\x80\x3F\0\0\0\xC0\0"s)));
    EXPECT_TRUE(equal(file.read<int, 1>("a"), {1, 2, 3}));
    EXPECT_TRUE(equal(file.read<double, 1>("b"), {1, -2}));
    EXPECT_REFUSED((file.read<float, 1>("c")), "has the type 'F8_E8M0'");
  }
}

TEST(Checkpoint, FollowsTheIndexToItsShards) {
  const Folder folder;
  SafetensorsWriter().add("w", column({1.0F})).add("u", column({3.0F})).write(folder / "one.safetensors");
  SafetensorsWriter().add("w", column({2.0F})).write(folder / "two.safetensors");
  const auto index = [&](const std::string& shard) {
    return folder.write("model.safetensors.index.json",
                        "\xEF\xBB\xBF{\r\n\"weight_map\":{\"u\":\"one.safetensors\",\"w\":\"" + shard + "\"}}\r\n");
  };
  EXPECT_TRUE(equal(Checkpoint(index("two.safetensors")).read<float, 4>("w"), {2}));
  EXPECT_TRUE(equal(Checkpoint(folder.path()).read<float, 4>("u"), {3}));
  remove(folder / "two.safetensors");
  EXPECT_REFUSED(Checkpoint(folder.path()), "two.safetensors' does not exist");
  for (const char* outside : {"../one.safetensors", "/one.safetensors", "a/../../b", "C:one"})
    EXPECT_REFUSED(Checkpoint(index(outside)), "not a path within its folder");
}

TEST(Checkpoint, NamesAFileThatIsNotWhatItSeems) {
  const Folder folder;
  const auto open = [&](const std::string& bytes) { return Checkpoint(folder.write("model.safetensors", bytes)); };
  EXPECT_REFUSED(Checkpoint(folder.path()), "has no model.safetensors");
  EXPECT_REFUSED(open("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "git lfs pull");
  EXPECT_REFUSED(open("PK\3\4 and so on"), "as torch.save writes");
  EXPECT_REFUSED(open("\x80\2\x8A\n and so on"), "is a pickle");
  EXPECT_REFUSED(open(""), "is empty");
  const std::string whole = one_bfloat();
  for (std::size_t size = 1; size < whole.size(); ++size) EXPECT_REFUSED(open(whole.substr(0, size)), "is cut short");
  EXPECT_REFUSED(open(safetensors("{nonsense}", "")), "has invalid JSON");
  EXPECT_REFUSED(open(safetensors("{\"a\":" + std::string(100, '['), "")), "nested more than 64 deep");
  EXPECT_REFUSED(open(safetensors(R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "1234")),
                 "4 bytes, but F32 [2] takes 8");
  EXPECT_REFUSED(open(safetensors(R"({"w":{"dtype":"F32","shape":[-1],"data_offsets":[0,4]}})", "1234")),
                 "whole numbers");
}

TEST(Checkpoint, FollowsTheLinksOfHuggingFacesCache) {
  const Folder folder;
  create_directories(folder / "snapshots/main");
  folder.write("3fa1", one_bfloat());
  folder.write("77c0", R"({"weight_map":{"w":"part 1.safetensors"}})");
  std::filesystem::create_symlink("../../3fa1", folder / "snapshots/main/part 1.safetensors");
  std::filesystem::create_symlink("../../77c0", folder / "snapshots/main/model.safetensors.index.json");
  EXPECT_TRUE(equal(Checkpoint(folder / "snapshots/main").read<float, 1>("w"), {1}));
}

TEST(Checkpoint, RefusesWhatIsPastItsLimits) {
  const Folder folder;
  const auto open = [&](const std::string& shape, const std::string& offsets) {
    return Checkpoint(folder.write(
        "a.safetensors",
        safetensors(R"({"w":{"dtype":"U8","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}}", "1")));
  };
  std::string ones = "1";
  for (int axis = 1; axis < 32; ++axis) ones += ",1";
  EXPECT_EQ(open(ones, "0,1").shape("w").size(), 32U);
  EXPECT_REFUSED(open(ones + ",1", "0,1"), "at most 32");
  EXPECT_REFUSED(open("4294967296,4294967296", "0,0"), "which no file could hold");
  EXPECT_REFUSED(open("1", "1,0"), "not a start and an end");
  EXPECT_REFUSED(open("1", "18446744073709551614,18446744073709551615"), "below 2^62");
  EXPECT_REFUSED(open("1000000000000", "0,1000000000000"), "is cut short");
  EXPECT_REFUSED(Checkpoint(folder.write("a.safetensors", detail::little_endian(100'000'001, 8) + "{}")),
                 "the limit is 100000000");
  EXPECT_REFUSED(npy_shape(folder.write("a.npy", "\x93NUMPY\2\0\1\0\x10\0{}"s)), "the limit is 1048576");
}

TEST(Checkpoint, ListsNearNamesAsText) {
  EXPECT_EQ(detail::printable("é\xC2\x9B\xE2\x80\xAE…\xE2"), "é\\xc2\\x9b\\xe2\\x80\\xae…\xE2");
  const Folder folder;
  SafetensorsWriter().add("model.norm.weight", zeros(1)).add("z\x1B[2J", zeros(1)).write(folder / "a.safetensors");
  EXPECT_REFUSED(Checkpoint(folder / "a.safetensors").shape("norm.wieght"),
                 "the nearest names are 'model.norm.weight', 'z\\x1b[2J'");
}

TEST(SafetensorsWriter, RoundTripsAndRefusesBadNames) {
  const Folder folder;
  const Eigen::MatrixXd m{{1, 2, 3}, {4, 5, 6}};
  SafetensorsWriter writer;
  writer.add("mask", m.array() > 2)
      .add("a \"b\"", m.transpose())
      .add("half", m.cast<Half>())
      .add("none", zeros(0))
      .write(folder / "a.safetensors");
  const Checkpoint file(folder / "a.safetensors");
  EXPECT_TRUE(equal(file.read<float, 2>("a \"b\""), m.transpose()));
  EXPECT_TRUE(equal(file.read<Half, 2>("half"), m));
  EXPECT_EQ(file.dtype("mask"), "BOOL");
  EXPECT_EQ(file.shape("none"), (std::vector<Index>{1, 1, 0, 1}));
  EXPECT_REFUSED(writer.add("half", m), "is taken");
  EXPECT_REFUSED(writer.add("\xFF", m), "not valid UTF-8");
}

TEST(Checkpoint, RefusesWhatTheFormatForbids) {
  const Folder folder;
  const auto entry = [](const std::string& name, int begin, int end) {
    return detail::join(
        {'"' + name, R"(":{"dtype":"U8","shape":[)", end - begin, R"(],"data_offsets":[)", begin, ",", end, "]}"});
  };
  const auto open = [&](const std::string& members, std::size_t bytes, const std::string& after = "") {
    return Checkpoint(folder.write("a.safetensors", safetensors("{" + members + "}" + after, std::string(bytes, 'x'))));
  };
  const std::string a = entry("a", 0, 4) + ",";
  EXPECT_EQ(open(entry("b", 4, 8) + "," + a + entry("none", 4, 4), 8, "  ").names().size(), 3U);
  EXPECT_REFUSED(open(a + entry("b", 8, 12), 12), "has a gap of 4 bytes before 'b'");
  EXPECT_REFUSED(open(entry("b", 1, 4), 4), "has a gap of 1 bytes");
  EXPECT_REFUSED(open(a + entry("b", 2, 6), 6), "inside another tensor");
  EXPECT_REFUSED(open(a + entry("b", 0, 4), 4), "inside another tensor");
  EXPECT_REFUSED(open(a + entry("b", 4, 8), 9), "has 1 bytes after its last tensor");
  EXPECT_REFUSED(open(a + entry("a", 4, 8), 8), "has 'a' twice");
  EXPECT_REFUSED(open(R"("a":{"dtype":"I8","dtype":"U8","shape":[0],"data_offsets":[0,0]})", 0), "has 'dtype' twice");
  EXPECT_REFUSED(open(a + R"("__metadata__":{"step":1})", 4), "not a map of strings");
  EXPECT_REFUSED(open(entry("a", 0, 4), 4, "\0hidden"s), "zero byte");
}

TEST(Checkpoint, ReadsAnyTrueByteAsOne) {
  const Folder folder;
  const std::string header = R"({"a":{"dtype":"BOOL","shape":[3],"data_offsets":[0,3]}})";
  const Checkpoint file(folder.write("a.safetensors", safetensors(header, "\xFF\0\2"s)));
  EXPECT_TRUE(equal(file.read<float, 1>("a"), {1, 0, 1}));
  EXPECT_TRUE(equal(file.read<std::int8_t, 1>("a"), {1, 0, 1}));
}

TEST(Checkpoint, GivesTheValuesThatItOpenedOrRefuses) {
  namespace fs = std::filesystem;
  const Folder folder;
  const auto path = folder / "a.safetensors";
  for (const Index size : {Index{1000}, detail::InputFile::head_bytes}) {
    const auto opened = [&] {
      SafetensorsWriter().add("x.weight", full<float>({size}, 2)).write(folder / "b");
      SafetensorsWriter().add("x.weight", full<float>({size}, 1)).write(path);
      return Checkpoint(path);
    };
    const auto expect_no_other_values = [&](const Checkpoint& file) {
      if (size == 1000) {  // A small file is read whole at once.
        EXPECT_EQ(max(file.read<float, 1>("x.weight")), 1);
      } else {
        EXPECT_REFUSED((file.read<float, 1>("x.weight")), "has changed since it was opened");
        EXPECT_REFUSED(load_rms_norm<double>(file, "x", 0), "has changed since it was opened");
      }
    };
    Checkpoint file = opened();
    fs::resize_file(path, 100);
    expect_no_other_values(file);

    file = opened();
    const auto written = fs::last_write_time(path);
    fs::copy_file(folder / "b", path, fs::copy_options::overwrite_existing);
    expect_no_other_values(file);
    fs::last_write_time(path, written);  // as `cp -p` may leave it
    expect_no_other_values(file);

    file = opened();
    fs::rename(folder / "b", path);
    EXPECT_EQ(max(file.read<float, 1>("x.weight")), 1);
  }
}

TEST(Checkpoint, RefusesAValueThatTheTypeAskedForWouldMakeInfinite) {
  const Folder folder;
  const Tensor<double, 2> values({1, 2}, {1e5, -HUGE_VAL});
  SafetensorsWriter().add("a.weight", values).add("huge", values * 1e290).write(folder / "a.safetensors");
  write_npy(folder / "a.npy", values);
  const Checkpoint file(folder.path());
  EXPECT_REFUSED(load_linear<Half>(file, "a"), "'a.weight' holds 100000");
  EXPECT_REFUSED((read_npy<Half, 2>(folder / "a.npy")), "holds 100000");
  EXPECT_REFUSED((file.read<float, 2>("huge")), "'huge' holds 1e+295");
  EXPECT_TRUE(equal(file.read<float, 2>("a.weight"), values));
}

}  // namespace
}  // namespace heed::test
