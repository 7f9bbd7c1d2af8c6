#include "accel/sim/collectives/network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "accel/base/guarded.h"
#include "accel/base/text.h"
#include "accel/sim/collectives/failure.h"

namespace accel::sim::internal::collectives {
namespace {

using OpenSockets = accel::internal::LockedGlobal<std::set<int>>;

// A forked child, such as a loader's worker, must not keep a dead rank's
// connections open.
int Track(int socket) {
  if (socket >= 0) OpenSockets()->insert(socket);
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] {
        for (const int inherited : std::exchange(*OpenSockets(), {}))
          close(inherited);
      });
  return socket;
}

void Close(int socket) {
  const OpenSockets sockets;
  if (sockets->erase(socket) > 0) close(socket);
}

int NewSocket() {
  return Track(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

template <typename Transfer>
bool TransferAll(size_t bytes, Transfer transfer) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = transfer(done);
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool WriteAll(int socket, const void* data, size_t bytes) {
  return TransferAll(bytes, [&](size_t done) {
    return send(socket, static_cast<const char*>(data) + done, bytes - done,
                MSG_NOSIGNAL);
  });
}

bool ReadAll(int socket, void* data, size_t bytes) {
  return TransferAll(bytes, [&](size_t done) {
    return recv(socket, static_cast<char*>(data) + done, bytes - done, 0);
  });
}

bool WriteMessage(int socket, const Json& header, std::string_view body) {
  const std::vector<uint8_t> encoded = Json::to_cbor(header);
  const uint64_t sizes[] = {encoded.size(), body.size()};
  return WriteAll(socket, sizes, sizeof(sizes)) &&
         WriteAll(socket, encoded.data(), encoded.size()) &&
         WriteAll(socket, body.data(), body.size());
}

std::optional<Message> ReadMessage(int socket) {
  uint64_t sizes[2];
  if (!ReadAll(socket, sizes, sizeof(sizes))) return std::nullopt;
  std::string header(sizes[0], '\0'), body(sizes[1], '\0');
  if (!ReadAll(socket, header.data(), header.size()) ||
      !ReadAll(socket, body.data(), body.size()))
    return std::nullopt;
  return Message{Json::from_cbor(header), std::move(body)};
}

// A list that only rules some out, such as ^docker, names none.
in_addr HostOn(std::string_view interfaces) {
  if (interfaces.empty() || interfaces.starts_with('^'))
    return {htonl(INADDR_LOOPBACK)};
  std::string_view names = interfaces;
  const bool is_exact = absl::ConsumePrefix(&names, "=");
  ifaddrs* first = nullptr;
  getifaddrs(&first);
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first,
                                                               &freeifaddrs);
  for (const std::string_view wanted : absl::StrSplit(names, ',')) {
    for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next) {
      const std::string_view name = one->ifa_name;
      if (one->ifa_addr != nullptr && one->ifa_addr->sa_family == AF_INET &&
          (is_exact ? name == wanted : name.starts_with(wanted)))
        return reinterpret_cast<const sockaddr_in*>(one->ifa_addr)->sin_addr;
    }
  }
  throw Failure(
      kSystemError,
      absl::StrCat("NCCL_SOCKET_IFNAME=", accel::internal::Quote(interfaces),
                   " names no IPv4 interface here; unset it to use loopback"));
}

}  // namespace

Network::Network(std::string_view interfaces, int seconds, Listener listener)
    : listener_(std::move(listener)),
      seconds_(seconds),
      secret_(RandomNumber()) {
  sockaddr_in own{.sin_family = AF_INET, .sin_addr = HostOn(interfaces)};
  auto* const generic = reinterpret_cast<sockaddr*>(&own);
  socklen_t size = sizeof(own);
  const int listening = NewSocket();
  if (bind(listening, generic, size) != 0 ||
      listen(listening, SOMAXCONN) != 0 ||
      getsockname(listening, generic, &size) != 0)
    throw Failure(kSystemError, absl::StrCat("cannot listen for other ranks: ",
                                             std::strerror(errno)));
  address_ = absl::StrCat(ntohl(own.sin_addr.s_addr), " ", ntohs(own.sin_port),
                          " ", secret_);
  StartThread([this, listening] { Accept(listening); });
}

void Network::Accept(int listening) {
  for (;;) {
    const int socket =
        Track(accept4(listening, nullptr, nullptr, SOCK_CLOEXEC));
    if (socket >= 0) {
      StartThread([this, socket] { ReadMessages(socket); });
    } else if (errno != EINTR && errno != ECONNABORTED) {
      // Those who come later are then refused, and say so.
      return Close(listening);
    }
  }
}

// A connection starts with the secret, and a message that names the sender.
void Network::ReadMessages(int socket) {
  uint64_t secret = 0;
  const std::optional<Message> greeting =
      ReadAll(socket, &secret, sizeof(secret)) && secret == secret_
          ? ReadMessage(socket)
          : std::nullopt;
  if (greeting) {
    while (std::optional<Message> message = ReadMessage(socket))
      listener_.on_message(greeting->body, *std::move(message));
    listener_.on_gone(greeting->body);
  }
  Close(socket);
}

int Network::Connect(const Address& to) const {
  uint32_t host = 0;
  uint16_t port = 0;
  uint64_t secret = 0;
  std::istringstream(to) >> host >> port >> secret;
  const sockaddr_in peer{.sin_family = AF_INET,
                         .sin_port = htons(port),
                         .sin_addr = {htonl(host)}};
  const int socket = NewSocket(), yes = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
  const int milliseconds = std::min(seconds_, 1'000'000) * 1000;
  setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds,
             sizeof(milliseconds));
  if (connect(socket, reinterpret_cast<const sockaddr*>(&peer), sizeof(peer)) ==
          0 &&
      WriteAll(socket, &secret, sizeof(secret)) &&
      WriteMessage(socket, {}, address_))
    return socket;
  Close(socket);
  return -1;
}

bool Network::Send(const Address& to, const Json& header,
                   std::string_view body) {
  if (to == address_) {
    listener_.on_message(to, {header, std::string(body)});
    return true;
  }
  Connection& connection = [&]() -> Connection& {
    const accel::internal::ScopedLock lock(mutex_);
    return connections_[to];
  }();
  const accel::internal::ScopedLock lock(connection.mutex);
  if (connection.socket < 0) connection.socket = Connect(to);
  return connection.socket >= 0 &&
         WriteMessage(connection.socket, header, body);
}

void StartThread(std::function<void()> function) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(std::move(function)).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

uint64_t RandomNumber() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

}  // namespace accel::sim::internal::collectives
