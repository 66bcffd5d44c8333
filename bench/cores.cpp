// heed-cores: works out how long a layer's calls would take on more cores than this machine has.
//
// A call is planned for so many threads, and its tasks are then run one after another, each against the clock, as is
// each serial stretch between them. The tasks are dealt out on paper as the thread pool would deal them.
#include <iomanip>
#include <iostream>
#include <program/program.hpp>

#include "call.hpp"
#include "task_trace.hpp"

namespace {

using heed::Context;
using heed::Index;
using Work = std::function<void(Context&)>;

struct Step {
  std::string name;
  heed::Precision precision;
  Work work;
};

template <class T>
heed::TransformerLayer<T> layer_of(Index width) {
  return heed::TransformerLayer<T>::random(
      {.width = width, .hidden = 4 * width},
      {.attention = {.heads = width / 64}, .activation = heed::Activation::gelu, .norm_first = true}, 1);
}

template <class T>
Work running(Index width, Index tokens) {
  return [layer = layer_of<T>(width), x = heed::randn<float>({tokens, width}, 2),
          out = heed::Tensor<float, 2>({tokens, width})](Context& context) mutable {
    layer.apply_into(out, x, {.causal = true}, context);
  };
}

Work training(Index width, Index tokens) {
  return [layer = layer_of<float>(width), x = heed::randn<float>({tokens, width}, 2),
          adam = heed::AdamW()](Context& context) mutable {
    const auto loss = [&](const auto& in) {
      const auto y = layer(in, {.causal = true});
      return heed::mean(y * y);
    };
    auto found = heed::value_and_grad(layer, loss, x, context);
    heed::clip_by_norm(1.0, found.gradients, context);
    adam.step(layer, found.gradients.parameters, context);
  };
}

/// One more token, after so many.
Work decoding(Index width, Index tokens) {
  const auto layer = layer_of<heed::Q8>(width);
  auto cache = layer.make_cache<Eigen::half>({.capacity = tokens + 1});
  (void)layer(heed::randn<float>({tokens, width}, 2), cache, {.causal = true});
  return
      [=, x = heed::randn<float>({1, width}, 3), out = heed::Tensor<float, 2>({1, width})](Context& context) mutable {
        layer.apply_into(out, x, cache, {.causal = true}, context);
        cache.truncate(tokens);
      };
}

/// Lists the serial stretches and the parallel regions that leave the threads idle for longest.
void print_losses(const bench::TaskTrace& trace, int threads, double hand_over) {
  std::multimap<double, std::string, std::greater<>> losses;
  for (const bench::Region& region : trace.regions()) {
    const std::string name = region.function + " #" + std::to_string(losses.size() / 2);
    losses.emplace(region.serial * (threads - 1) / threads, "serial, before " + name);
    losses.emplace(region.span(hand_over) - region.work() / threads,
                   name + ": " + std::to_string(region.tasks.size()) + " tasks of " +
                       std::to_string(std::lround(1e6 * region.work())) + " us in all, on " +
                       std::to_string(region.workers));
  }
  for (auto loss = losses.begin(); loss != losses.end() && std::distance(losses.begin(), loss) < 12; ++loss)
    std::cout << std::setw(12) << 1e6 * loss->first << " us  " << loss->second << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-cores", "Calculates a transformer layer's efficiency on 16 and on 64 threads.");
  Index width = 768;
  Index tokens = 1024;
  int rounds = 8;
  bool details = false;
  program.number("--width", width, "A multiple of 64", example::Range<Index>{64, 1 << 14});
  program.number("--tokens", tokens, "In the one sequence", example::Range<Index>{1, 1 << 20});
  program.number("--rounds", rounds, "Each time is the least of so many", example::Range<int>{1, 1000});
  program.toggle("--details", details, "List what leaves 64 threads idle");
  return program.run(argc, argv, [&] {
    const heed::Precision full = heed::Precision::full();
    const heed::Precision fast = heed::Precision::fast();
    const std::vector<Step> steps{{"prefill", full, running<float>(width, tokens)},
                                  {"prefill, Q16 and fast", fast, running<heed::Q16>(width, tokens)},
                                  {"training", full, training(width, tokens)},
                                  {"training, fast", fast, training(width, tokens)},
                                  {"decoding, Q8", full, decoding(width, tokens)}};
    const double hand_over = bench::measure_hand_over();
    std::cout << std::fixed << std::setprecision(2) << "Handing work to a thread and back takes " << 1e6 * hand_over
              << " us.\n"
              << "Step                      ms on 1   ms on 2  calculated   efficiency on 16  on 64   regions\n";
    for (const Step& step : steps) {
      std::array real{Context(1, step.precision), Context(2, step.precision)};
      std::array<bench::TaskTrace, 3> traces{{{2, step.precision}, {16, step.precision}, {64, step.precision}}};
      std::array<double, 2> measured{1e9, 1e9};
      for (int round = 0; round < rounds; ++round) {
        for (int repeat = 0; repeat < 6; ++repeat) {
          const std::size_t i = repeat < 3 ? 0 : 1;
          measured[i] = std::min(measured[i], bench::seconds([&] { step.work(real[i]); }));
        }
        for (bench::TaskTrace& trace : traces) trace.record(step.work), trace.record(step.work);
      }
      const auto efficiency = [&](std::size_t i) {
        return 100 * measured[0] / traces[i].time(hand_over) / traces[i].concurrency();
      };
      std::cout << std::left << std::setw(23) << step.name << std::right << std::setprecision(3) << std::setw(10)
                << 1e3 * measured[0] << std::setw(10) << 1e3 * measured[1] << std::setw(12)
                << 1e3 * traces[0].time(hand_over) << std::setprecision(0) << std::setw(18) << efficiency(1) << '%'
                << std::setw(6) << efficiency(2) << '%' << std::setw(10) << traces[2].regions().size() - 1 << '\n';
      if (details) print_losses(traces[2], 64, hand_over);
    }
    return 0;
  });
}
