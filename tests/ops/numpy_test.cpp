// The tensor functions against NumPy's results, which fixtures/make_tensors.py stores.
#include "support/support.hpp"

namespace heed::test {
namespace {

template <class T>
class NumPyCases {
 public:
  explicit NumPyCases(const std::string& kind) : prefix_(kind + "."), x_(read<T, 3>("x")), y_(read<T, 2>("y")) {}

  void check() const {
    check_arithmetic();
    check_reductions();
    for (int axis = 0; axis < 3; ++axis) check_along(axis);
    if constexpr (!std::is_integral_v<T>) check_floats();
  }

 private:
  template <class U, int Rank>
  Tensor<U, Rank> read(const std::string& name) const {
    return fixture("tensors").read<U, Rank>(prefix_ + name);
  }

  /// NumPy's floats are doubles, so a floating result is compared with that rounded to its own type. An integer result
  /// must have NumPy's type and bits.
  template <class U, int Rank>
  void expect(const std::string& name, const Tensor<U, Rank>& found) const {
    const auto expected = read<U, Rank>(name);
    ASSERT_EQ(found.extents(), expected.extents()) << prefix_ << name;
    if constexpr (std::is_integral_v<U>) {
      const std::string type = (std::is_signed_v<U> ? "I" : "U") + std::to_string(8 * sizeof(U));
      EXPECT_EQ(fixture("tensors").dtype(prefix_ + name), (std::is_same_v<U, bool> ? "BOOL" : type)) << name;
      EXPECT_TRUE(std::equal(found.begin(), found.end(), expected.begin())) << prefix_ << name;
    } else {
      EXPECT_TRUE(close(found, read<double, Rank>(name), rounding<U>)) << prefix_ << name;
    }
  }

  template <detail::Number U>
  void expect(const std::string& name, U found) const {
    expect(name, Tensor<U, 0>({}, {found}));
  }

  void check_arithmetic() const {
    expect("add", x_ + y_);
    expect("multiply", x_ * y_);
    expect("divide", x_ / y_);
    expect("maximum", maximum(x_, y_));
    expect("minimum", minimum(x_, y_));
    expect("equal", x_ == y_);
    expect("not_equal", x_ != y_);
    expect("less", x_ < y_);
    expect("less_equal", x_ <= y_);
    expect("greater", x_ > y_);
    expect("greater_equal", x_ >= y_);
    expect("abs", abs(x_));
    expect("where", where(x_ > y_, x_, y_));
    if constexpr (!std::is_same_v<T, bool>) {
      expect("subtract", x_ - y_);
      expect("negative", -x_);
      expect("relu", relu(x_));
      expect("clamp", clamp(x_, y_, 1));
    }
  }

  void check_reductions() const {
    expect("sum", sum(x_));
    expect("mean", mean(x_));
    expect("max", max(x_));
    expect("min", min(x_));
    expect("argmax", argmax(x_));
  }

  void check_along(int axis) const {
    const std::string suffix = "." + std::to_string(axis);
    expect("sum" + suffix, sum(x_, axis));
    expect("mean" + suffix, mean(x_, axis - 3));
    expect("max" + suffix, max(x_, axis));
    expect("min" + suffix, min(x_, axis));
    expect("argmax" + suffix, argmax(x_, axis));
    expect("top_k.values" + suffix, top_k(x_, 2, axis).values);
    expect("top_k.indices" + suffix, top_k(x_, 2, axis - 3).indices);
    expect("concat" + suffix, concat(x_, x_.slice(axis, 0, 1), axis));
    expect("take" + suffix, take(x_, fixture("tensors").read<int, 2>("picks"), axis));
  }

  void check_floats() const {
    expect("exp", exp(x_));
    expect("log", log(x_));
    expect("sqrt", sqrt(x_));
    expect("tanh", tanh(x_));
    expect("sigmoid", sigmoid(x_));
    for (int axis = 0; axis < 3; ++axis) {
      expect("softmax." + std::to_string(axis), softmax(x_, axis));
      expect("log_softmax." + std::to_string(axis), log_softmax(x_, axis));
    }
  }

  std::string prefix_;
  Tensor<T, 3> x_;
  Tensor<T, 2> y_;
};

TEST(NumPy, FloatsAgreeWithTiesNanAndInfinities) {
  for (const char* kind : {"plain", "odd"}) {
    NumPyCases<float>(kind).check();
    NumPyCases<double>(kind).check();
    NumPyCases<Half>(kind).check();
  }
}

TEST(NumPy, IntegersAndBoolsAgreeAndWrapAround) {
  NumPyCases<std::int8_t>("int8").check();
  NumPyCases<std::uint64_t>("uint64").check();
  NumPyCases<bool>("bool").check();
}

}  // namespace
}  // namespace heed::test
