// Runs this program again as a child, and exchanges messages with it. A plain fork would hang a program that has
// already used OpenMP or CUDA. This file is for Linux.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "heed/core/error.hpp"

namespace heed::detail::bench {

/// One end of a socket, which carries messages that start with their length.
class Channel {
 public:
  using Message = std::vector<std::uint8_t>;
  using Clock = std::chrono::steady_clock;

  explicit Channel(int socket) : socket_(socket) {}
  Channel(Channel&&) = delete;
  ~Channel() { ::close(socket_); }

  /// If the other end has closed, the next `receive` shows it.
  void send(const Message& message) const {
    const std::size_t size = message.size();
    write(&size, sizeof size), write(message.data(), size);
  }

  /// Gives nothing if the other end closes, or the deadline passes.
  std::optional<Message> receive(Clock::time_point deadline = (Clock::time_point::max)()) const {
    std::size_t size = 0;
    if (!read(&size, sizeof size, deadline)) return std::nullopt;
    Message message(size);
    if (!read(message.data(), size, deadline)) return std::nullopt;
    return message;
  }

 private:
  void write(const void* data, std::size_t size) const {
    for (std::size_t done = 0; done < size;) {
      const ssize_t count = ::send(socket_, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return;
      if (count > 0) done += static_cast<std::size_t>(count);
    }
  }

  bool read(void* data, std::size_t size, Clock::time_point deadline) const {
    for (std::size_t done = 0; done < size;) {
      pollfd wanted{socket_, POLLIN, 0};
      if (::poll(&wanted, 1, 200) <= 0) {
        if (Clock::now() >= deadline) return false;
        continue;
      }
      const ssize_t count = ::recv(socket_, static_cast<char*>(data) + done, size - done, 0);
      if (count == 0 || (count < 0 && errno != EINTR)) return false;
      if (count > 0) done += static_cast<std::size_t>(count);
    }
    return true;
  }

  int socket_;
};

// These are null unless the program has an OpenMP runtime.
int openmp_places() __asm__("omp_get_num_places") __attribute__((weak));
int openmp_place_size(int place) __asm__("omp_get_place_num_procs") __attribute__((weak));
void openmp_place_cpus(int place, int* cpus) __asm__("omp_get_place_proc_ids") __attribute__((weak));

/// Under OMP_PROC_BIND, OpenMP pins the main thread to one place, and a new thread or process would inherit that. While
/// one of these lives, they inherit all the places.
class Unpinned {
 public:
  Unpinned() {
    if (&openmp_places == nullptr || ::sched_getaffinity(0, sizeof own_, &own_) != 0) return;
    cpu_set_t all = own_;
    for (int place = 0; place < openmp_places(); ++place) {
      std::vector<int> cpus(static_cast<std::size_t>(openmp_place_size(place)));
      openmp_place_cpus(place, cpus.data());
      for (const int cpu : cpus) CPU_SET(static_cast<std::size_t>(cpu), &all);
    }
    has_changed_ = ::sched_setaffinity(0, sizeof all, &all) == 0;
  }
  Unpinned(Unpinned&&) = delete;
  ~Unpinned() {
    if (has_changed_) ::sched_setaffinity(0, sizeof own_, &own_);
  }

 private:
  cpu_set_t own_{};
  bool has_changed_ = false;
};

/// It tells a child the number of its socket.
inline constexpr const char* socket_variable = "HEED_BENCH_SOCKET";

/// In a child, its end of the channel. From then on, it dies with its parent.
inline std::optional<int> socket_to_parent() {
  const char* number = std::getenv(socket_variable);
  if (number == nullptr) return std::nullopt;
  const int socket = std::atoi(number);
  ::unsetenv(socket_variable);
  ::fcntl(socket, F_SETFD, FD_CLOEXEC);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  return socket;
}

class Child {
 public:
  /// It gets the command line that this process got, whatever `main` has done with its own copy.
  Child() {
    std::vector<std::string> arguments;
    std::ifstream command_line("/proc/self/cmdline");
    for (std::string argument; std::getline(command_line, argument, '\0');) arguments.push_back(argument);
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) refuse(errno);
    channel_.emplace(ends[0]);
    const Channel childs_end(ends[1]);
    ::fcntl(ends[1], F_SETFD, 0);
    std::vector<std::string> variables{join({socket_variable, "=", ends[1]})};
    for (char** variable = environ; *variable != nullptr; ++variable) variables.emplace_back(*variable);
    const Unpinned unpinned;
    const int error =
        ::posix_spawn(&id_, "/proc/self/exe", nullptr, nullptr, pointers(arguments).data(), pointers(variables).data());
    if (error != 0) refuse(error);
  }
  Child(Child&&) = delete;
  ~Child() { end(); }

  const Channel& channel() const { return *channel_; }

  /// Closes the channel, which lets a well child exit, and kills one that does not. Says how it ended.
  std::string end(std::chrono::seconds patience = std::chrono::seconds(5)) {
    if (!channel_) return "";
    channel_.reset();
    int status = 0;
    const auto deadline = Channel::Clock::now() + patience;
    while (::waitpid(id_, &status, WNOHANG) == 0) {
      if (Channel::Clock::now() >= deadline) ::kill(id_, SIGKILL);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    if (WIFSIGNALED(status)) return join({"it crashed: ", ::strsignal(WTERMSIG(status))});
    return join({"it ended its process, with status ", WEXITSTATUS(status)});
  }

 private:
  [[noreturn]] static void refuse(int error) {
    fail("bench", {"a kernel's process cannot be started: ", std::strerror(error), "; try --in-process"});
  }

  static std::vector<char*> pointers(std::vector<std::string>& texts) {
    std::vector<char*> all(texts.size() + 1);
    for (std::size_t i = 0; i < texts.size(); ++i) all[i] = texts[i].data();
    return all;
  }

  pid_t id_ = 0;
  std::optional<Channel> channel_;
};

}  // namespace heed::detail::bench
