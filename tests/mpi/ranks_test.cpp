// mpirun starts this on 1 to 5 ranks. Every rank draws the same whole sequence, and checks its own part of the result.
// A failed EXPECT lets a rank go on, so the others are never left waiting.
#include <heed/mpi.hpp>

#include "support/support.hpp"

namespace heed::test {
namespace {

using mpi::Group;
using mpi::Share;

template <class T>
Tensor<T, 4> part_of(const Tensor<T, 4>& whole, const Share& share) {
  Tensor<T, 4> part({whole.extent(0), whole.extent(1), share.size(), whole.extent(3)});
  for (Index i = 0; i < share.size(); ++i) {
    detail::copy_elements(whole.slice(2, share.position(i), share.position(i) + 1), part.slice(2, i, i + 1));
  }
  return part;
}

/// Stretches of any length, dealt out at random: uneven, and often empty for some rank.
Share random_share(const Group& group, Index tokens, Random& random) {
  std::vector<mpi::Stretch> own;
  for (Index begin = 0, end = 0; begin < tokens; begin = end) {
    end = random.between(begin, tokens);
    if (random.between(0, group.ranks() - 1) == group.rank()) own.push_back({begin, end});
  }
  return Share(own);
}

AttentionOptions random_options(Random& random) {
  AttentionOptions options{.causal = !random.one_in(3)};
  if (random.one_in(3)) options.scale = 0.2;
  if (random.one_in(2))
    options.window = Window::around(random.between(0, 40), random.between(0, 9)).and_first(random.one_of({0, 3, 30}));
  if (random.one_in(3)) options.softcap = 2;
  if (random.one_in(3)) options.alibi_slopes = alibi_slopes(4);
  if (random.one_in(3)) options.sinks = {0.5, -1.0, 3.0, -inf};
  return options;
}

/// What one process gives for the last tokens, in double, from the same stored values.
template <class Q, class K>
Tensor<double, 4> one_process(const Q& q, const K& k, const K& v, AttentionOptions options) {
  options.align = Align::bottom_right();
  return attention(Tensor<double, 4>(q), k, v, options);
}

TEST(Share, BalancedSharesTileTheSequenceWithEvenCausalWork) {
  // 12 tokens on 3 ranks: 0 1 10 11, 2 3 8 9, 4 5 6 7. The positions of each sum to 22.
  for (int rank = 0; rank < 3; ++rank) {
    const Share share = Share::balanced(12, rank, 3);
    EXPECT_EQ(share.position(0) + share.position(1) + share.position(2) + share.position(3), 22);
    EXPECT_REFUSED(share.position(4), "no token 4 in a share of 4");
  }
  EXPECT_EQ(Share::balanced(Index{1} << 40, 1, 2).position((Index{1} << 39) - 1), 3 * (Index{1} << 38) - 1);
  EXPECT_REFUSED(Share::balanced(8, 2, 2), "a rank below 2");
}

template <class Storage, class Query = float>
void check_prefill(const Group& group, Index seed, double tolerance = 1e-5) {
  Random random(seed);
  detail::PrivateAccess::of(group)->block_tokens = random.one_of({17, 100, 4096});
  const Index tokens = random.one_of({0, 1, 3, 64, 150, 700});
  const Index batch = random.one_of({0, 1, 1, 1, 2, 2});
  const auto q = random.normal<Query>({batch, 4, tokens, 16});
  const auto k = random.normal<Storage>({batch, random.one_of({1, 2, 4}), tokens, 16});
  const auto v = random.normal<Storage>({batch, k.extent(1), tokens, 5});
  const AttentionOptions options = random_options(random);
  const Share share = random.one_in(2) ? group.share(tokens) : random_share(group, tokens, random);
  Context context(random.between(1, 2));
  const Scrambled own_k(part_of(k, share), random);
  const auto out = mpi::attention(group, share, part_of(q, share), own_k.view, part_of(v, share), options, context);
  EXPECT_TRUE(close(out, part_of(one_process(q, k, v, options), share), tolerance)) << "seed " << seed;
}

TEST(Ring, MatchesOneProcess) {
  const Group group(MPI_COMM_WORLD);
  for (Index seed = 0; seed < 30; ++seed)
    seed % 3 == 0 ? check_prefill<Half>(group, seed) : check_prefill<float>(group, seed);
}

TEST(Ring, TakesOtherTypes) {
  const Group group(MPI_COMM_WORLD);
  for (Index seed = 30; seed < 34; ++seed) {
    check_prefill<double, double>(group, seed, rounding<double>);
    check_prefill<Bfloat, Half>(group, seed, rounding<Half>);
  }
}

TEST(Ring, CutsMessagesThatAnIntCouldNotCount) {
  const Group group(MPI_COMM_WORLD);
  detail::PrivateAccess::of(group)->max_message_bytes = 100;
  for (Index seed = 40; seed < 44; ++seed) check_prefill<float>(group, seed);
}

TEST(Ring, TakesSeveralRoundsOverMatrices) {
  // Q = K = 0 and V[j] = j, so with a window of 3 token i gives i - 1, from 2 on.
  const Group group(MPI_COMM_WORLD);
  const Share share = group.share(Index{9000} * group.ranks());
  const auto positions =
      Eigen::VectorXf::NullaryExpr(share.size(), [&](Index i) { return static_cast<float>(share.position(i)); }).eval();
  const Eigen::MatrixXf zeros = Eigen::MatrixXf::Zero(share.size(), 1);
  const Eigen::MatrixXf out = mpi::attention(group, share, zeros, zeros, positions, {.window = Window::last(3)});
  EXPECT_TRUE(close(out, (positions.array() - 1).max(positions.array().min(1) / 2), 1e-6));
}

template <class Storage>
void check_decode(const Group& group, Index seed) {
  Random random(seed);
  const Index prompt = random.one_of({0, 5, 1015, 2040});
  const Index all = prompt + 40;
  const auto k = random.normal<Storage>({2, 2, all, 16});
  const auto v = random.normal<Storage>({2, 2, all, 5});
  const AttentionOptions options = random_options(random);
  const Share share = random_share(group, prompt, random);
  const Index spare = (40 + group.rank()) / group.ranks();  // 40 in all, so that every rank fills up
  mpi::ShardedCache<Storage> cache(
      group, {.batch = 2, .heads = 2, .features = 16, .capacity = share.size() + spare, .value_features = 5});
  cache.append(share, part_of(k, share), part_of(v, share));
  for (Index length = prompt; length < all;) {
    const Index end = std::min(all, length + random.one_of({1, 1, 7}));
    cache.append(k.slice(2, length, end), v.slice(2, length, end));
    const auto q = random.normal({2, 4, end - length, 16});
    const auto out = mpi::attention(group.rank() == 0 ? q : Heads(q.extents()), cache, options);
    EXPECT_TRUE(close(out, one_process(q, k.slice(2, 0, end), v.slice(2, 0, end), options), 1e-5)) << "seed " << seed;
    length = random.one_in(4) ? random.between(length, end) : end;
    cache.truncate(length);
  }
  EXPECT_REFUSED(cache.append(k.slice(2, 0, 1), v.slice(2, 0, 1)), "room for 0 more tokens");
  EXPECT_EQ(cache.length(), all);
}

TEST(ShardedCache, MatchesOneProcess) {
  const Group group(MPI_COMM_WORLD);
  for (Index seed = 0; seed < 8; ++seed)
    seed % 2 == 0 ? check_decode<Half>(group, seed) : check_decode<float>(group, seed);
}

TEST(ShardedCache, SendsNoMoreForALongerCache) {
  const Group group(MPI_COMM_WORLD);
  const auto sent_by_step = [&](Index tokens) {
    mpi::ShardedCache<float> cache(group, {.heads = 1, .features = 1, .capacity = tokens});
    cache.append(zeros(tokens), counting(tokens));
    EXPECT_LE(cache.share().size(), tokens / group.ranks() + 1024);
    const Index before = group.bytes_sent();
    EXPECT_TRUE(close(mpi::attention(zeros(1), cache), {static_cast<double>(tokens - 1) / 2}, 1e-6));
    return group.bytes_sent() - before;
  };
  EXPECT_EQ(sent_by_step(10), sent_by_step(20'000));
}

TEST(Ranks, AllRaiseOneRanksErrorAndCanGoOn) {
  const Group group(MPI_COMM_WORLD);
  const bool last = group.rank() + 1 == group.ranks();
  const std::string where = " (on rank " + std::to_string(group.ranks() - 1) + ")";
  const Share share = group.share(Index{4} * group.ranks());
  const Heads x = zeros(4);
  const auto call = [&](const AttentionOptions& on_last) {
    return mpi::attention(group, share, x, x, x, last ? on_last : AttentionOptions{});
  };
  EXPECT_REFUSED(mpi::attention(group, share, x, last ? Heads({1, 1, 4, 2}) : x, x),
                 "k has 2 features per head, but q has 1" + where);
  EXPECT_REFUSED(mpi::attention(group, share, last ? zeros(3) : x, x, x),
                 "the share has 4 tokens, but q has 3" + where);
  EXPECT_REFUSED(mpi::attention(group, last ? Share({{4, 6}, {0, 2}}) : share, x, x, x), "must rise");
  EXPECT_REFUSED(mpi::attention(group, last ? Share({{90, 94}}) : share, x, x, x), "no rank's share holds token");
  const Tensor<bool, 2> mask({4, 4});
  for (const auto& option :
       std::map<std::string, AttentionOptions>{{"align", {.align = Align::top_left()}},
                                               {"query_lengths", {.query_lengths = {1}}},
                                               {"key_lengths", {.key_lengths = {1}}},
                                               {"keep", {.keep = mask}},
                                               {"keep_keys", {.keep_keys = mask}},
                                               {"selected_keys", {.selected_keys = Tensor<Index, 2>({1, 1})}},
                                               {"bias", {.bias = x}},
                                               {"mask_mod", {.mask_mod = [](Site) { return true; }}},
                                               {"score_mod", {.score_mod = [](auto score, Site) { return score; }}},
                                               {"dropout", {.dropout = {.rate = 0.5}}}}) {
    EXPECT_REFUSED(call(option.second), ": " + option.first + " is not supported");
  }
  EXPECT_REFUSED(mpi::ShardedCache<float>(group, {.heads = last ? 0 : 1, .features = 1}), where);
  mpi::ShardedCache<float> cache(group, {.heads = 1, .features = 1, .capacity = last ? 3 : 4});
  EXPECT_REFUSED(cache.append(share, x, x), "has room for 3 more tokens, but its share has 4");
  EXPECT_REFUSED(mpi::attention(x, cache), "only 0 tokens in the cache");
  if (group.ranks() > 1) {
    EXPECT_REFUSED(call({.scale = 3}), "scale must be the same on every rank, but is 1 on rank 0 and 3 on rank");
    EXPECT_REFUSED(mpi::ShardedCache<float>(group, {.heads = last ? 2 : 1, .features = 1}), "heads must be the same");
    EXPECT_REFUSED(call({.causal = true}), "causal must be the same");
    EXPECT_REFUSED(call({.window = Window::last(2)}), "window must be the same");
    EXPECT_REFUSED(call({.sinks = {0}}), "sinks must be the same");
    EXPECT_REFUSED(mpi::attention(group, Share({{0, 4}}), x, x, x), "two ranks' shares hold token 0");
    EXPECT_REFUSED(last ? cache.truncate(0) : cache.append(x, x), "the function called must be the same");
  }
  EXPECT_TRUE(equal(call({}), x));
  const auto taken = last ? std::move(cache) : cache;
  EXPECT_REFUSED(cache.append(x, x), "it was moved from");  // NOLINT(bugprone-use-after-move)
  EXPECT_REFUSED(cache.truncate(0), "it was moved from");
  EXPECT_REFUSED(mpi::attention(zeros(0), cache), "it was moved from");
}

TEST(Ranks, LeaveTheCallersMessagesAloneOnAnyCommunicator) {
  EXPECT_REFUSED(Group(MPI_COMM_NULL), "but got MPI_COMM_NULL");
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, Group(MPI_COMM_WORLD).rank() % 2, 0, &half);
  const Group group(half);
  int received = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &request);
  for (Index seed = 0; seed < 4; ++seed) check_prefill<float>(group, seed);
  const int sent = 7;
  MPI_Send(&sent, 1, MPI_INT, group.rank(), 0, half);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(received, 7);
  MPI_Comm_free(&half);
}

TEST(Average, RanksWithAShareOfEachBatchFollowOneProcess) {
  const Group group(MPI_COMM_WORLD);
  const auto x = randn<double>({2 * group.ranks(), 5, 8}, 1);
  const auto losses = [](const View<const double, 3>& batch, const Group* ranks) {
    auto block = TransformerLayer<double>::random({.width = 8, .hidden = 7}, {.attention = {.heads = 2}}, 1);
    AdamW adam({.rate = 0.01, .epsilon = 1e-4});  // The keys' bias has a gradient of pure rounding.
    Tensor<double, 1> all({20});
    for (double& each : all) {
      auto [loss, grads] = value_and_grad(
          block, [&](const auto& in) { return mean(tanh(block(in)) * in); }, batch);
      if (ranks != nullptr) mpi::average(*ranks, grads);
      adam.step(block, grads.parameters);
      each = loss;
    }
    if (ranks != nullptr) mpi::average(*ranks, all);
    return all;
  };
  const auto alone = losses(x, nullptr);
  EXPECT_LT(alone(19), alone(0));
  const Index first = Index{2} * group.rank();
  EXPECT_TRUE(close(losses(x.slice(0, first, first + 2), &group), alone, 1e-11));
}

TEST(Average, TakesLargeArraysInPiecesAndRefusesOnEveryRank) {
  const Group group(MPI_COMM_WORLD);
  auto large = arange<double>(2'200'001) + group.rank();
  mpi::average(group, large);
  EXPECT_TRUE(close(large, arange<double>(2'200'001) + (group.ranks() - 1) / 2.0, 1e-15));
  Parameters<float> named{{group.rank() == 0 ? "a" : "b", Parameter<float>(full<float>({1}, group.rank()))}};
  if (group.ranks() == 1) return;
  EXPECT_REFUSED(mpi::average(group, named), "names, sizes and types must be the same on every rank");
  EXPECT_EQ(named.begin()->second.values[0], static_cast<float>(group.rank()));
}

class Running : public ::testing::Environment {
  void SetUp() override {
    EXPECT_REFUSED(Group(MPI_COMM_WORLD), "MPI is not running");
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  }
  void TearDown() override { MPI_Finalize(); }
};

[[maybe_unused]] const auto* const running = ::testing::AddGlobalTestEnvironment(new Running);

}  // namespace
}  // namespace heed::test
