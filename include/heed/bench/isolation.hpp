// Gives a kernel a process of its own, so that its crash or its hang ends nothing else.
#pragma once

#include <functional>
#include <memory>

#include "heed/bench/trial.hpp"

#if defined(__linux__)
#include "heed/bench/process.hpp"
#include "heed/io/json.hpp"
#endif

namespace heed::detail::bench {

/// Serves requests for one kernel, wherever that runs.
using Runner = std::function<Reply(Request, const Workload&)>;

inline Runner in_this_process(const Kernel& kernel, const Flags& flags, Context& context) {
  return std::bind_front(&Trials::serve, std::make_shared<Trials>(kernel, flags, context));
}

#if defined(__linux__)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workload, name, batch, heads, kv_heads, queries, keys, features, causal, window,
                                   half, query_gain, key_lengths, score_offset, score_rise, heavy_ends, hidden_nan,
                                   called_before, from_file, type, backward)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, taken, fault, device, calls, best, total, spent)

inline Context make_context(Index threads) {
  const Unpinned unpinned;
  return Context(threads);
}

/// A reply is CBOR, and then the bytes of each result.
inline void send_reply(const Channel& channel, const Reply& reply) {
  channel.send(Json::to_cbor(Json{{"reply", reply}, {"results", reply.results.size()}}));
  for (const std::vector<float>& result : reply.results) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(result.data());
    channel.send({bytes, bytes + result.size() * sizeof(float)});
  }
}

inline std::optional<Reply> receive_reply(const Channel& channel, Channel::Clock::time_point deadline) {
  std::optional<Channel::Message> message = channel.receive(deadline);
  if (!message) return std::nullopt;
  const Json header = Json::from_cbor(*message);
  auto reply = header.at("reply").get<Reply>();
  reply.results.resize(header.at("results").get<std::size_t>());
  for (std::vector<float>& result : reply.results) {
    if (message = channel.receive(deadline); !message) return std::nullopt;
    result.resize(message->size() / sizeof(float));
    std::memcpy(result.data(), message->data(), message->size());
  }
  return reply;
}

/// The process starts with the first request, and again after each fault, which may have spoiled its memory or its GPU.
inline Runner in_a_process_of_its_own(const Kernel& kernel, const Flags& flags, Context& /*context*/) {
  return [name = kernel.name, &flags, child = std::shared_ptr<Child>()](Request request, const Workload& w) mutable {
    const double limit = flags.timeout_for(w);
    const auto deadline = Channel::Clock::now() + std::chrono::milliseconds(std::llround(1e3 * limit));
    if (!child) {
      child = std::make_shared<Child>();
      if (!child->channel().receive(deadline)) {  // An empty message says that it has reached `run`.
        fail("bench", {"the program did not reach bench::run when it was started again for '", name, "' (",
                       child->end(), "); try --in-process"});
      }
    }
    child->channel().send(Json::to_cbor(Json{{"kernel", name}, {"request", request}, {"workload", w}}));
    std::optional<Reply> reply = receive_reply(child->channel(), deadline);
    if (!reply && Channel::Clock::now() < deadline) reply = {.fault = child->end()};
    if (!reply) {
      child->end(std::chrono::seconds(0));
      reply = {.fault = join({"it hung: no answer came in ", std::lround(limit), " s; --timeout allows more"}),
               .hung = true};
    }
    if (!reply->fault.empty()) child.reset();
    return std::move(*reply);
  };
}

/// In a kernel's process, serves the parent and then exits. In any other it does nothing.
inline void serve_if_child(const std::vector<Kernel>& kernels, const Flags& flags) {
  const std::optional<int> socket = socket_to_parent();
  if (!socket) return;
  {
    const Channel channel(*socket);
    channel.send({});
    Context context = make_context(flags.threads);
    Runner runner;
    while (const std::optional<Channel::Message> message = channel.receive()) {
      const Json asked = Json::from_cbor(*message);
      const auto workload = asked.at("workload").get<Workload>();
      for (const Kernel& kernel : kernels) {
        if (!runner && asked.at("kernel") == kernel.name && kernel.options.backward == workload.backward)
          runner = in_this_process(kernel, flags, context);
      }
      const Reply reply = runner ? runner(asked.at("request").get<Request>(), workload)
                                 : Reply{.fault = "the program did not add it when it was run again; try --in-process"};
      std::fflush(nullptr);  // What the kernel printed should outlive a later crash.
      send_reply(channel, reply);
    }
  }
  std::exit(0);
}

#else

inline Context make_context(Index threads) { return Context(threads); }
inline constexpr auto& in_a_process_of_its_own = in_this_process;
inline void serve_if_child(const std::vector<Kernel>& /*kernels*/, const Flags& /*flags*/) {}

#endif

}  // namespace heed::detail::bench
