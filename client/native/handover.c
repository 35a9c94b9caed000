/* Replaces this process with the Python client, which carries on where the native one stopped.
 *
 * worktreectl/handover.py is the other half.
 */

#include "client.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PYTHON_CLIENT "worktreectl-python"

/* Returns 0, or the number of the error. */
int write_all(int fd, const char *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return errno;
        done += written < 0 ? 0 : (size_t)written;
    }
    return 0;
}

/* The status is never 2, with which a hook would deny its agent's command. */
static _Noreturn void fail(const char *what, const char *hint) {
    fprintf(stderr, "OPERATIONAL_ERROR: %s: %s\nhint: %s\n", what, strerror(errno), hint);
    _exit(127);
}

/* Makes stdin a pipe that gives the input again. A pipe needs no disk, which may be read-only. */
static bool put_back_input(const struct buffer *input, int connection) {
    int ends[2];
    /* With stdin closed first, the reading end takes its number. */
    close(STDIN_FILENO);
    if (pipe(ends) || dup2(ends[0], STDIN_FILENO) < 0 || fcntl(ends[1], F_SETFL, O_NONBLOCK))
        return false;
    ssize_t written = write(ends[1], input->bytes, input->size);
    size_t done = written < 0 ? 0 : (size_t)written;
    /* A child writes what the pipe cannot hold. It ends when that is read, or the reader ends. */
    pid_t child = done < input->size ? fork() : 1;
    if (!child) {
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            close(fd);
        close(connection);
        fcntl(ends[1], F_SETFL, 0);
        _exit(write_all(ends[1], input->bytes + done, input->size - done));
    }
    close(ends[1]);
    return child > 0;
}

/* `connection` is the open socket, or the reason why there is none. `input` has been read from
 * stdin. The socket is handed over as a new one would be, so it blocks. */
void hand_over(char **argv, int connection, const struct buffer *input) {
    char text[PATH_MAX + 32];
    if (input->failed || (input->size && !put_back_input(input, connection)))
        fail("cannot keep the input", "free some memory or processes, and try again");
    if (connection >= 0)
        fcntl(connection, F_SETFL, 0);
    snprintf(text, sizeof text, "%d:%s", connection, invoked_path());
    if (setenv("WORKTREED_HANDOVER", text, 1))
        fail("cannot start " PYTHON_CLIENT, "free some memory, and try again");
    const char *executable = own_executable(), *slash = strrchr(executable, '/');
    if (slash) {
        snprintf(text, sizeof text, "%.*s/" PYTHON_CLIENT, (int)(slash - executable), executable);
        execv(text, argv);
    }
    /* This program may have been copied away from its installation. */
    if (!slash || access(text, F_OK))
        execvp(PYTHON_CLIENT, argv);
    fail("cannot run " PYTHON_CLIENT,
         "reinstall worktreed; to have worktreectl in another folder, link it and do not copy it");
}
