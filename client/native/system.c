/* Holds everything in the native client that differs between Linux and macOS.
 *
 * The branch for macOS has been compiled and run only on Linux, against the doubles in
 * tests/system/doubles/.
 */

#include "client.h"

#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <unistd.h>

#ifdef __APPLE__

#include <mach-o/dyld.h>

bool peer_is_this_user(int connection) {
    uid_t uid;
    gid_t gid;
    return !getpeereid(connection, &uid, &gid) && uid == geteuid();
}

/* The path may be relative, and may be that of a symbolic link. */
const char *invoked_path(void) {
    static char path[PATH_MAX];
    uint32_t size = sizeof path;
    return _NSGetExecutablePath(path, &size) ? "" : path;
}

static bool find_executable(char path[PATH_MAX]) {
    return realpath(invoked_path(), path);
}

#else

#include <sys/auxv.h>

bool peer_is_this_user(int connection) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == geteuid();
}

/* Returns the path by which this program was run, which a script would get as its argv[0]. */
const char *invoked_path(void) {
    const char *path = (const char *)getauxval(AT_EXECFN);
    return path ? path : "";
}

static bool find_executable(char path[PATH_MAX]) {
    /* Some sandboxes have no /proc. */
    return readlink("/proc/self/exe", path, PATH_MAX - 1) >= 0 || realpath(invoked_path(), path);
}

#endif

/* Returns this program's path with no symbolic link in it, or "" if that cannot be found. */
const char *own_executable(void) {
    static char path[PATH_MAX];
    if (!*path && !find_executable(path))
        *path = '\0';
    return path;
}
