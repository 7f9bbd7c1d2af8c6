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

#include "accel/sim/shims/libc/next.h"

namespace accel::sim::internal {
namespace {

using Parts = std::span<const iovec>;

using Plain = ssize_t(int, void*, size_t);
using PlainAt = ssize_t(int, void*, size_t, off64_t);
using Vectored = ssize_t(int, const iovec*, int);
using VectoredAt = ssize_t(int, const iovec*, int, off64_t);
using VectoredWithFlags = ssize_t(int, const iovec*, int, off64_t, int);
using OfRandom = ssize_t(void*, size_t, unsigned);
using OnSocket = ssize_t(int, void*, size_t, int);
using FromPeer = ssize_t(int, void*, size_t, int, sockaddr*, socklen_t*);
using ToPeer = ssize_t(int, void*, size_t, int, const sockaddr*, socklen_t);
using OfMessage = ssize_t(int, msghdr*, int);
using OnStream = size_t(void*, size_t, size_t, FILE*);

struct IoFunctions {
  Plain* read = Next<Plain>("read");
  Plain* write = Next<Plain>("write");
  PlainAt* pread = Next<PlainAt>("pread64");
  PlainAt* pwrite = Next<PlainAt>("pwrite64");
  Vectored* readv = Next<Vectored>("readv");
  Vectored* writev = Next<Vectored>("writev");
  VectoredAt* preadv = Next<VectoredAt>("preadv64");
  VectoredAt* pwritev = Next<VectoredAt>("pwritev64");
  VectoredWithFlags* preadv2 = Next<VectoredWithFlags>("preadv64v2");
  VectoredWithFlags* pwritev2 = Next<VectoredWithFlags>("pwritev64v2");
  OfRandom* getrandom = Next<OfRandom>("getrandom");
  FromPeer* recvfrom = Next<FromPeer>("recvfrom");
  ToPeer* sendto = Next<ToPeer>("sendto");
  OfMessage* recvmsg = Next<OfMessage>("recvmsg");
  OfMessage* sendmsg = Next<OfMessage>("sendmsg");
  OnStream* fread = Next<OnStream>("fread");
  OnStream* fwrite = Next<OnStream>("fwrite");
};

const IoFunctions& Libc() {
  static const IoFunctions functions;
  return functions;
}
__attribute__((constructor)) void FindIoFunctions() { Libc(); }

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

Plain Read asm("read");
ssize_t Read(int file, void* data, size_t bytes) {
  return Input(data, bytes,
               [&](void* at, size_t n) { return Libc().read(file, at, n); });
}

Plain Write asm("write");
ssize_t Write(int file, void* data, size_t bytes) {
  return Output(file, 0, data, bytes,
                [&](void* at, size_t n) { return Libc().write(file, at, n); });
}

PlainAt ReadAt asm("pread");
PlainAt ReadAt64 asm("pread64") __attribute__((alias("pread")));
ssize_t ReadAt(int file, void* data, size_t bytes, off64_t offset) {
  return Input(data, bytes, [&](void* at, size_t n) {
    return Libc().pread(file, at, n, offset);
  });
}

PlainAt WriteAt asm("pwrite");
PlainAt WriteAt64 asm("pwrite64") __attribute__((alias("pwrite")));
ssize_t WriteAt(int file, void* data, size_t bytes, off64_t offset) {
  return Output(kNoFile, 0, data, bytes, [&](void* at, size_t n) {
    return Libc().pwrite(file, at, n, offset);
  });
}

Vectored ReadParts asm("readv");
ssize_t ReadParts(int file, const iovec* first, int count) {
  return Input(PartsOf(first, count), [&](Parts parts) {
    return Libc().readv(file, parts.data(), parts.size());
  });
}

Vectored WriteParts asm("writev");
ssize_t WriteParts(int file, const iovec* first, int count) {
  return Output(file, 0, PartsOf(first, count), [&](Parts parts) {
    return Libc().writev(file, parts.data(), parts.size());
  });
}

VectoredAt ReadPartsAt asm("preadv");
VectoredAt ReadPartsAt64 asm("preadv64") __attribute__((alias("preadv")));
ssize_t ReadPartsAt(int file, const iovec* first, int count, off64_t offset) {
  return Input(PartsOf(first, count), [&](Parts parts) {
    return Libc().preadv(file, parts.data(), parts.size(), offset);
  });
}

VectoredAt WritePartsAt asm("pwritev");
VectoredAt WritePartsAt64 asm("pwritev64") __attribute__((alias("pwritev")));
ssize_t WritePartsAt(int file, const iovec* first, int count, off64_t offset) {
  return Output(kNoFile, 0, PartsOf(first, count), [&](Parts parts) {
    return Libc().pwritev(file, parts.data(), parts.size(), offset);
  });
}

VectoredWithFlags ReadWithFlags asm("preadv2");
VectoredWithFlags ReadWithFlags64 asm("preadv64v2")
    __attribute__((alias("preadv2")));
ssize_t ReadWithFlags(int file, const iovec* first, int count, off64_t offset,
                      int flags) {
  return Input(PartsOf(first, count), [&](Parts parts) {
    return Libc().preadv2(file, parts.data(), parts.size(), offset, flags);
  });
}

VectoredWithFlags WriteWithFlags asm("pwritev2");
VectoredWithFlags WriteWithFlags64 asm("pwritev64v2")
    __attribute__((alias("pwritev2")));
ssize_t WriteWithFlags(int file, const iovec* first, int count, off64_t offset,
                       int flags) {
  return Output(file, 0, PartsOf(first, count), [&](Parts parts) {
    return Libc().pwritev2(file, parts.data(), parts.size(), offset, flags);
  });
}

OfRandom GetRandom asm("getrandom");
ssize_t GetRandom(void* data, size_t bytes, unsigned flags) {
  return Input(data, bytes, [&](void* at, size_t n) {
    return Libc().getrandom(at, n, flags);
  });
}

FromPeer ReceiveFrom asm("recvfrom");
ssize_t ReceiveFrom(int socket, void* data, size_t bytes, int flags,
                    sockaddr* peer, socklen_t* peer_bytes) {
  return Input(data, bytes, [&](void* at, size_t n) {
    return Libc().recvfrom(socket, at, n, flags, peer, peer_bytes);
  });
}

ToPeer SendTo asm("sendto");
ssize_t SendTo(int socket, void* data, size_t bytes, int flags,
               const sockaddr* peer, socklen_t peer_bytes) {
  return Output(socket, flags, data, bytes, [&](void* at, size_t n) {
    return Libc().sendto(socket, at, n, flags, peer, peer_bytes);
  });
}

OnSocket Receive asm("recv");
ssize_t Receive(int socket, void* data, size_t bytes, int flags) {
  return Input(data, bytes, [&](void* at, size_t n) {
    return Libc().recvfrom(socket, at, n, flags, nullptr, nullptr);
  });
}

OnSocket Send asm("send");
ssize_t Send(int socket, void* data, size_t bytes, int flags) {
  return Output(socket, flags, data, bytes, [&](void* at, size_t n) {
    return Libc().sendto(socket, at, n, flags, nullptr, 0);
  });
}

OfMessage ReceiveMessage asm("recvmsg");
ssize_t ReceiveMessage(int socket, msghdr* message, int flags) {
  const Parts own{message->msg_iov, message->msg_iovlen};
  return Input(own, [&](Parts parts) {
    msghdr received = WithParts(*message, parts);
    const ssize_t bytes = Libc().recvmsg(socket, &received, flags);
    *message = WithParts(received, own);
    return bytes;
  });
}

OfMessage SendMessage asm("sendmsg");
ssize_t SendMessage(int socket, msghdr* message, int flags) {
  return Output(socket, flags, {message->msg_iov, message->msg_iovlen},
                [&](Parts parts) {
                  msghdr sent = WithParts(*message, parts);
                  return Libc().sendmsg(socket, &sent, flags);
                });
}

// A stream's lock is recursive, so taking it does the unlocked forms no harm.
OnStream ReadStream asm("fread");
OnStream ReadUnlocked asm("fread_unlocked") __attribute__((alias("fread")));
size_t ReadStream(void* data, size_t size, size_t count, FILE* stream) {
  if (size == 0) return 0;
  return Input(data, size * count,
               [&](void* at, size_t n) -> ssize_t {
                 return Libc().fread(at, 1, n, stream);
               }) /
         size;
}

OnStream WriteStream asm("fwrite");
OnStream WriteUnlocked asm("fwrite_unlocked") __attribute__((alias("fwrite")));
size_t WriteStream(void* data, size_t size, size_t count, FILE* stream) {
  if (size == 0) return 0;
  return Output(kNoFile, 0, data, size * count,
                [&](void* at, size_t n) -> ssize_t {
                  return Libc().fwrite(at, 1, n, stream);
                }) /
         size;
}

}  // namespace accel::sim::internal
