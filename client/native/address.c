/* Finds the daemon's socket, and connects to it if the daemon is this user's own.
 *
 * The rules are those of worktreectl/address.py, and a test compares the two.
 */

#include "client.h"

#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* sun_path holds 108 bytes on Linux and 104 on macOS, the final NUL included. */
#define MAX_PATH_BYTES (sizeof((struct sockaddr_un *)0)->sun_path - 1)
#define HASH_MODULUS (UINT64_MAX - 58)

/* An empty variable counts as unset. */
static const char *variable(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

/* Does what Python's os.path.abspath does, which follows no symbolic link. */
static bool make_absolute(const char *start, const char *rest, char result[PATH_MAX]) {
    char cwd[PATH_MAX] = "", joined[PATH_MAX];
    if (*start != '/' && !getcwd(cwd, sizeof cwd))
        return false;
    int size = snprintf(joined, sizeof joined, "%s%s%s%s", cwd, cwd[1] ? "/" : "", start, rest);
    if (size < 0 || size >= PATH_MAX)
        return false;
    /* POSIX lets exactly two leading slashes have a meaning of their own, so they are kept. */
    size_t root = strspn(joined, "/") == 2 ? 2 : 1, end = root;
    memset(result, '/', root);
    for (char *name = strtok(joined, "/"); name; name = strtok(NULL, "/")) {
        if (!strcmp(name, "..")) {
            while (end > root && result[--end] != '/')
                continue;
        } else if (strcmp(name, ".")) {
            if (end > root)
                result[end++] = '/';
            memcpy(result + end, name, strlen(name));
            end += strlen(name);
        }
    }
    result[end] = '\0';
    return true;
}

static uint64_t add_modulo(uint64_t a, uint64_t b) {
    return a >= HASH_MODULUS - b ? a - (HASH_MODULUS - b) : a + b;
}

/* Reads the path as one big-endian number, and returns its remainder. */
static uint64_t hash_of(const char *path) {
    uint64_t hash = 0;
    for (; *path; path++) {
        for (int bit = 0; bit < 8; bit++)
            hash = add_modulo(hash, hash);
        hash = add_modulo(hash, (unsigned char)*path);
    }
    return hash;
}

static bool find_socket(char path[PATH_MAX]) {
    const char *chosen = variable("WORKTREED_SOCKET", NULL);
    const char *runtime = variable("XDG_RUNTIME_DIR", NULL);
    const char *temporary = variable("TMPDIR", "/tmp");
    unsigned long uid = geteuid();
    char rest[64];
    snprintf(rest, sizeof rest, "/worktreed-%lu/socket", uid);
    bool found = chosen    ? make_absolute(chosen, "", path)
                 : runtime ? make_absolute(runtime, "/worktreed/socket", path)
                           : make_absolute(temporary, rest, path);
    if (!found || strlen(path) <= MAX_PATH_BYTES)
        return found;
    /* A path that is too long for a socket is replaced by a short one, named after its hash. */
    snprintf(rest, sizeof rest, "/worktreed-%lu/%llx", uid, (unsigned long long)hash_of(path));
    if (!make_absolute(temporary, rest, path))
        return false;
    return strlen(path) <= MAX_PATH_BYTES || make_absolute("/tmp", rest, path);
}

/* Returns a socket that never blocks, or NOT_CONNECTED, or PEER_IS_OTHER_USER. */
int connect_to_daemon(void) {
    char path[PATH_MAX];
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!find_socket(path))
        return NOT_CONNECTED;
    memcpy(address.sun_path, path, strlen(path));
    int connection = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connection < 0)
        return NOT_CONNECTED;
    /* If a standard stream is closed, the socket has taken its number and would get its output. */
    bool is_connected = connection > STDERR_FILENO && !fcntl(connection, F_SETFL, O_NONBLOCK) &&
                        !connect(connection, (struct sockaddr *)&address, sizeof address);
    /* The peer is checked before anything is sent, because a request carries the caller's whole
     * environment. */
    if (is_connected && peer_is_this_user(connection))
        return connection;
    close(connection);
    return is_connected ? PEER_IS_OTHER_USER : NOT_CONNECTED;
}
