/* Gives Linux the documented behaviours of macOS's C library that it lacks, and nothing else.
 *
 * Python programs get this through LD_PRELOAD, and the native client is linked with it. The sources
 * are Apple's manual pages, and sys_generic.c and uipc_usrreq.c in its kernel.
 */

#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SOL_LOCAL = 0, LOCAL_PEERCRED = 1, LOCAL_PEERPID = 2, MACOS_AT_FDCWD = -2 };

struct xucred {
    uint32_t version, uid;
    int16_t group_count;
    uint32_t groups[16];
};

static int fail(int error) {
    errno = error;
    return -1;
}

static int linux_getsockopt(int fd, int level, int name, void *value, socklen_t *size) {
    return (int)syscall(SYS_getsockopt, fd, level, name, value, size);
}

static int linux_peer(int fd, struct ucred *peer) {
    socklen_t size = sizeof *peer;
    return linux_getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &size);
}

/* An empty mask reports nothing, ever. A mask for reading reports a hang-up as soon as the peer
 * stops sending. */
int poll(struct pollfd *fds, nfds_t count, int timeout_ms) {
    struct pollfd asked[count + 1];
    for (nfds_t i = 0; i < count; i++) {
        asked[i] = fds[i];
        if (!asked[i].events)
            asked[i].fd = -1;
        if (asked[i].events & (POLLIN | POLLHUP))
            asked[i].events |= POLLRDHUP;
    }
    struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L};
    int ready = ppoll(asked, count, timeout_ms < 0 ? NULL : &timeout, NULL);
    for (nfds_t i = 0; ready >= 0 && i < count; i++) {
        short events = asked[i].revents;
        fds[i].revents = events & POLLRDHUP ? (short)((events & ~POLLRDHUP) | POLLHUP) : events;
    }
    return ready;
}

/* LOCAL_PEERPID fails once the peer has closed. LOCAL_PEERCRED still answers. */
int getsockopt(int fd, int level, int name, void *value, socklen_t *size) {
    int domain = 0;
    socklen_t domain_size = sizeof domain;
    linux_getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &domain_size);
    if (level != SOL_LOCAL || domain != AF_UNIX)
        return linux_getsockopt(fd, level, name, value, size);
    struct ucred peer;
    if (linux_peer(fd, &peer))
        return -1;
    if (name == LOCAL_PEERCRED && *size >= sizeof(struct xucred)) {
        struct xucred credentials = {0, peer.uid, 1, {peer.gid}};
        memcpy(value, &credentials, *size = sizeof credentials);
        return 0;
    }
    if (name != LOCAL_PEERPID || *size < sizeof peer.pid)
        return fail(EINVAL);
    if (ppoll(&(struct pollfd){fd, 0, 0}, 1, &(struct timespec){0, 0}, NULL) > 0)
        return fail(ENOTCONN);
    memcpy(value, &peer.pid, *size = sizeof peer.pid);
    return 0;
}

int getpeereid(int fd, uid_t *uid, gid_t *gid) {
    struct ucred peer;
    if (linux_peer(fd, &peer))
        return -1;
    *uid = peer.uid;
    *gid = peer.gid;
    return 0;
}

/* This gives the path as it was run, which may be relative or that of a link. */
int _NSGetExecutablePath(char *path, uint32_t *size) {
    const char *run = (const char *)getauxval(AT_EXECFN);
    if (strlen(run) >= *size) {
        *size = (uint32_t)strlen(run) + 1;
        return -1;
    }
    strcpy(path, run);
    return 0;
}

int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size) {
    enum { UUID_CHARACTERS = 36 };
    if (strcmp(name, "kern.bootsessionuuid") || new_value || new_size)
        return fail(ENOENT);
    if (*size <= UUID_CHARACTERS)
        return fail(ENOMEM);
    memset(value, 0, *size = UUID_CHARACTERS + 1);
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY);
    ssize_t done = read(fd, value, UUID_CHARACTERS);
    close(fd);
    return done == UUID_CHARACTERS ? 0 : -1;
}

int gethostuuid(unsigned char uuid[16], const struct timespec *timeout) {
    if (timeout->tv_sec < 0 || timeout->tv_nsec < 0 || timeout->tv_nsec >= 1000000000)
        return fail(EINVAL);
    memset(uuid, 0xab, 16);
    return 0;
}

/* The call creates the copy, with the source's mode, and refuses a path that exists. The copy here
 * shares no blocks. */
int fclonefileat(int source, int folder, const char *path, uint32_t flags) {
    struct stat info;
    if (flags & ~3u || fstat(source, &info))
        return fail(EINVAL);
    folder = folder == MACOS_AT_FDCWD ? AT_FDCWD : folder;
    int copy = openat(folder, path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (copy < 0)
        return -1;
    off_t offset = 0;
    while (sendfile(copy, source, &offset, 1 << 30) > 0)
        continue;
    int failed = offset != info.st_size || fchmod(copy, info.st_mode & 0777);
    close(copy);
    if (failed)
        unlinkat(folder, path, 0);
    return failed ? fail(ENOTSUP) : 0;
}
