// I/O on watched memory goes through a bounce buffer. The kernel then never
// meets a guarded page, and the copy to or from the buffer faults as the
// program's own instructions would.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <span>

#include "accel/sim/shims/libc/interpose.h"
#include "accel/sim/shims/libc/watcher.h"

namespace accel::sim::internal {
namespace {

using Parts = std::span<const iovec>;

bool IsWatched(Parts parts) {
  const Watcher* const watcher = active_watcher;
  return watcher != nullptr &&
         std::ranges::any_of(parts, [watcher](const iovec& part) {
           // Memory that the program has pinned is watched but for its ends.
           const auto* const first = static_cast<const char*>(part.iov_base);
           return part.iov_len > 0 &&
                  (watcher->watches(first) ||
                   watcher->watches(first +
                                    std::min<size_t>(part.iov_len - 1, 4096)));
         });
}

// It is mapped, since a signal handler may do I/O and must not call malloc.
class BounceBuffer {
 public:
  BounceBuffer(Parts parts, size_t limit) : parts_(parts) {
    for (const iovec& part : parts) whole_.iov_len += part.iov_len;
    whole_.iov_len = std::min(whole_.iov_len, limit);
    whole_.iov_base = mmap(nullptr, whole_.iov_len, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  }
  BounceBuffer(const BounceBuffer&) = delete;
  BounceBuffer& operator=(const BounceBuffer&) = delete;
  ~BounceBuffer() {
    if (ok()) munmap(whole_.iov_base, whole_.iov_len);
  }

  bool ok() const { return whole_.iov_base != MAP_FAILED; }
  Parts whole() const { return {&whole_, 1}; }

  void Gather() const { Move(whole_.iov_len, /*to_parts=*/false); }
  void Scatter(size_t bytes) const {
    Move(std::min(bytes, whole_.iov_len), /*to_parts=*/true);
  }

 private:
  void Move(size_t bytes, bool to_parts) const {
    char* next = static_cast<char*>(whole_.iov_base);
    for (const iovec& part : parts_) {
      const size_t count = std::min(bytes, part.iov_len);
      if (count == 0) continue;
      std::memcpy(to_parts ? part.iov_base : next,
                  to_parts ? next : part.iov_base, count);
      next += count;
      bytes -= count;
    }
  }

  const Parts parts_;
  iovec whole_{};
};

// `call` takes parts, and returns how many bytes it moved.
template <typename Call>
ssize_t Input(Parts parts, Call call) {
  if (!IsWatched(parts)) return call(parts);
  const BounceBuffer buffer(parts, SIZE_MAX);
  if (!buffer.ok()) return call(parts);
  const ssize_t bytes = call(buffer.whole());
  if (bytes > 0) buffer.Scatter(bytes);
  return bytes;
}

constexpr int kNoFile = -1;

template <typename Call>
ssize_t Output(int file, int flags, Parts parts, Call call) {
  if (!IsWatched(parts)) return call(parts);
  // A non-blocking socket takes a little at a time, and copying all the rest
  // for each call would take quadratic time.
  const bool may_be_short =
      (flags & MSG_DONTWAIT) != 0 ||
      (file != kNoFile && (fcntl(file, F_GETFL) & O_NONBLOCK) != 0);
  const BounceBuffer buffer(parts, may_be_short ? size_t{1} << 20 : SIZE_MAX);
  if (!buffer.ok()) return call(parts);
  buffer.Gather();
  return call(buffer.whole());
}

// These two are for a `call` that takes an address and a size.
template <typename Call>
ssize_t Input(void* data, size_t bytes, Call call) {
  const iovec part{data, bytes};
  return Input({&part, 1}, [&](Parts one) {
    return call(one[0].iov_base, one[0].iov_len);
  });
}

template <typename Call>
ssize_t Output(int file, int flags, void* data, size_t bytes, Call call) {
  const iovec part{data, bytes};
  return Output(file, flags, {&part, 1}, [&](Parts one) {
    return call(one[0].iov_base, one[0].iov_len);
  });
}

Parts PartsOf(const iovec* first, int count) {
  return {first, static_cast<size_t>(std::max(count, 0))};
}

msghdr WithParts(msghdr message, Parts parts) {
  message.msg_iov = const_cast<iovec*>(parts.data());
  message.msg_iovlen = parts.size();
  return message;
}

}  // namespace

// sim/report/symbolize.cc lists these names, to tell them from a user's.

ACCEL_INTERPOSE(ssize_t, read, int file, void* data, size_t bytes) {
  return Input(data, bytes, [&](void* at, size_t n) {
    return ACCEL_NEXT(read)(file, at, n);
  });
}

ACCEL_INTERPOSE(ssize_t, write, int file, void* data, size_t bytes) {
  return Output(file, 0, data, bytes, [&](void* at, size_t n) {
    return ACCEL_NEXT(write)(file, at, n);
  });
}

ACCEL_INTERPOSE(ssize_t, pread, int file, void* data, size_t bytes,
                off64_t offset) {
  return Input(data, bytes, [&](void* at, size_t n) {
    return ACCEL_NEXT(pread)(file, at, n, offset);
  });
}
ACCEL_ALIAS(pread64, pread);

ACCEL_INTERPOSE(ssize_t, pwrite, int file, void* data, size_t bytes,
                off64_t offset) {
  return Output(kNoFile, 0, data, bytes, [&](void* at, size_t n) {
    return ACCEL_NEXT(pwrite)(file, at, n, offset);
  });
}
ACCEL_ALIAS(pwrite64, pwrite);

ACCEL_INTERPOSE(ssize_t, readv, int file, const iovec* first, int count) {
  return Input(PartsOf(first, count), [&](Parts parts) {
    return ACCEL_NEXT(readv)(file, parts.data(), parts.size());
  });
}

ACCEL_INTERPOSE(ssize_t, writev, int file, const iovec* first, int count) {
  return Output(file, 0, PartsOf(first, count), [&](Parts parts) {
    return ACCEL_NEXT(writev)(file, parts.data(), parts.size());
  });
}

ACCEL_INTERPOSE(ssize_t, preadv, int file, const iovec* first, int count,
                off64_t offset) {
  return Input(PartsOf(first, count), [&](Parts parts) {
    return ACCEL_NEXT(preadv)(file, parts.data(), parts.size(), offset);
  });
}
ACCEL_ALIAS(preadv64, preadv);

ACCEL_INTERPOSE(ssize_t, pwritev, int file, const iovec* first, int count,
                off64_t offset) {
  return Output(kNoFile, 0, PartsOf(first, count), [&](Parts parts) {
    return ACCEL_NEXT(pwritev)(file, parts.data(), parts.size(), offset);
  });
}
ACCEL_ALIAS(pwritev64, pwritev);

ACCEL_INTERPOSE(ssize_t, preadv2, int file, const iovec* first, int count,
                off64_t offset, int flags) {
  return Input(PartsOf(first, count), [&](Parts parts) {
    return ACCEL_NEXT(preadv2)(file, parts.data(), parts.size(), offset, flags);
  });
}
ACCEL_ALIAS(preadv64v2, preadv2);

ACCEL_INTERPOSE(ssize_t, pwritev2, int file, const iovec* first, int count,
                off64_t offset, int flags) {
  return Output(file, 0, PartsOf(first, count), [&](Parts parts) {
    return ACCEL_NEXT(pwritev2)(file, parts.data(), parts.size(), offset,
                                flags);
  });
}
ACCEL_ALIAS(pwritev64v2, pwritev2);

ACCEL_INTERPOSE(ssize_t, getrandom, void* data, size_t bytes, unsigned flags) {
  return Input(data, bytes, [&](void* at, size_t n) {
    return ACCEL_NEXT(getrandom)(at, n, flags);
  });
}

ACCEL_INTERPOSE(ssize_t, recvfrom, int socket, void* data, size_t bytes,
                int flags, sockaddr* peer, socklen_t* peer_bytes) {
  return Input(data, bytes, [&](void* at, size_t n) {
    return ACCEL_NEXT(recvfrom)(socket, at, n, flags, peer, peer_bytes);
  });
}

ACCEL_INTERPOSE(ssize_t, sendto, int socket, void* data, size_t bytes,
                int flags, const sockaddr* peer, socklen_t peer_bytes) {
  return Output(socket, flags, data, bytes, [&](void* at, size_t n) {
    return ACCEL_NEXT(sendto)(socket, at, n, flags, peer, peer_bytes);
  });
}

ACCEL_INTERPOSE(ssize_t, recv, int socket, void* data, size_t bytes,
                int flags) {
  return Input(data, bytes, [&](void* at, size_t n) {
    return ACCEL_NEXT(recvfrom)(socket, at, n, flags, nullptr, nullptr);
  });
}

ACCEL_INTERPOSE(ssize_t, send, int socket, void* data, size_t bytes,
                int flags) {
  return Output(socket, flags, data, bytes, [&](void* at, size_t n) {
    return ACCEL_NEXT(sendto)(socket, at, n, flags, nullptr, 0);
  });
}

ACCEL_INTERPOSE(ssize_t, recvmsg, int socket, msghdr* message, int flags) {
  const Parts own{message->msg_iov, message->msg_iovlen};
  return Input(own, [&](Parts parts) {
    msghdr received = WithParts(*message, parts);
    const ssize_t bytes = ACCEL_NEXT(recvmsg)(socket, &received, flags);
    *message = WithParts(received, own);
    return bytes;
  });
}

ACCEL_INTERPOSE(ssize_t, sendmsg, int socket, msghdr* message, int flags) {
  return Output(socket, flags, {message->msg_iov, message->msg_iovlen},
                [&](Parts parts) {
                  msghdr sent = WithParts(*message, parts);
                  return ACCEL_NEXT(sendmsg)(socket, &sent, flags);
                });
}

// A stream's lock is recursive, so taking it does the unlocked forms no harm.
ACCEL_INTERPOSE(size_t, fread, void* data, size_t size, size_t count,
                FILE* stream) {
  if (size == 0) return 0;
  return Input(data, size * count,
               [&](void* at, size_t n) -> ssize_t {
                 return ACCEL_NEXT(fread)(at, 1, n, stream);
               }) /
         size;
}
ACCEL_ALIAS(fread_unlocked, fread);

ACCEL_INTERPOSE(size_t, fwrite, void* data, size_t size, size_t count,
                FILE* stream) {
  if (size == 0) return 0;
  return Output(kNoFile, 0, data, size * count,
                [&](void* at, size_t n) -> ssize_t {
                  return ACCEL_NEXT(fwrite)(at, 1, n, stream);
                }) /
         size;
}
ACCEL_ALIAS(fwrite_unlocked, fwrite);

}  // namespace accel::sim::internal
