/* The native client: a `worktreectl` that answers a query without starting Python.
 *
 * It knows no command. It sends its command line to the daemon, as worktreectl/relay.py does, and
 * understands four messages, in exactly the form in which the daemon writes them: a heartbeat, text
 * for stderr, a request for stdin, and a result that only has to be printed.
 *
 * It takes a message off the socket only once it has understood all of it. At any other message it
 * execs the Python client, which inherits the socket and reads that message itself. So this program
 * never confirms a change, asks a question or runs a program. Cancelling, the wait for a rollback
 * and the rule that no change runs twice all have one implementation, in Python.
 */

#include "client.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

extern char **environ;

/* These three have the values that they have in the Python client. The tests lengthen the timeout,
 * so that a slow mock is not taken for a silent daemon. */
#ifndef TIMEOUT_MS
#define TIMEOUT_MS 2000
#endif
#define MAX_INPUT_BYTES (2 << 20)
#define INTERRUPTED 130
/* The Python client reads a longer message. */
#define MAX_MESSAGE_BYTES (1 << 17)

static char **arguments;
static int connection = NOT_CONNECTED;
/* `input` holds what has been read from stdin, which a handover must not lose. */
static struct buffer outgoing, input, out, err;

static bool is_daemon_unwanted(void) {
    for (char **word = arguments + 1; *word && strcmp(*word, "--"); word++)
        if (!strcmp(*word, "--no-daemon"))
            return true;
    const char *value = getenv("WORKTREED_NO_DAEMON");
    return value && *value && strcmp(value, "0");
}

/* The daemon cancels the query when the connection closes. */
static _Noreturn void give_up(int state) {
    close(connection);
    hand_over(arguments, state, &input);
}

static void wait_for_socket(short event) {
    int ready;
    while ((ready = poll(&(struct pollfd){connection, event, 0}, 1, TIMEOUT_MS)) < 0)
        if (errno != EINTR)
            give_up(NOT_CONNECTED);
    if (!ready)
        give_up(DAEMON_IS_SILENT);
}

static void send_outgoing(void) {
    if (outgoing.failed)
        give_up(NOT_CONNECTED);
    for (size_t done = 0; done < outgoing.size;) {
        /* A sandbox that denies sockets denies `send`, and `write` would get around that. */
        ssize_t sent = send(connection, outgoing.bytes + done, outgoing.size - done, 0);
        if (sent >= 0)
            done += (size_t)sent;
        else if (errno == EAGAIN)
            wait_for_socket(POLLOUT);
        else if (errno != EINTR)
            give_up(NOT_CONNECTED);
    }
    outgoing.size = 0;
}

static void append_environment(void) {
    size_t count = 0;
    while (environ[count])
        count++;
    /* If a name is there twice, getenv finds the first and JSON keeps the last, so go backwards. */
    for (const char *separator = ""; count--;) {
        const char *entry = environ[count], *equals = strchr(entry, '=');
        if (equals) {
            append(&outgoing, separator);
            append_json_bytes(&outgoing, entry, (size_t)(equals - entry));
            append(&outgoing, ":");
            append_json_string(&outgoing, equals + 1);
            separator = ",";
        }
    }
}

static void send_request(void) {
    char cwd[PATH_MAX], build[PATH_MAX + 8];
    if (!getcwd(cwd, sizeof cwd))
        give_up(NOT_CONNECTED);
    mode_t mask = umask(077);
    umask(mask);
    struct winsize window = {0};
    bool is_terminal = isatty(STDOUT_FILENO);
    if (is_terminal)
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    /* The daemon knows where its own installation has this program. */
    snprintf(build, sizeof build, "native:%s", own_executable());

    append(&outgoing, "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"cli.run\",\"params\":{\"argv\":[");
    for (char **word = arguments + 1; *word; word++) {
        append_json_string(&outgoing, *word);
        append(&outgoing, word[1] ? "," : "");
    }
    append(&outgoing, "],\"cwd\":");
    append_json_string(&outgoing, cwd);
    append(&outgoing, ",\"env\":{");
    append_environment();
    append(&outgoing, "},\"umask\":");
    append_number(&outgoing, mask);
    append(&outgoing, is_terminal ? ",\"terminal\":true" : "");
    append(&outgoing, isatty(STDIN_FILENO) ? ",\"inputTerminal\":true" : "");
    append(&outgoing, isatty(STDERR_FILENO) ? ",\"errorTerminal\":true" : "");
    append(&outgoing, ",\"columns\":");
    append_number(&outgoing, window.ws_col);
    append(&outgoing, ",\"build\":");
    append_json_string(&outgoing, build);
    append(&outgoing, "}}\n");
    send_outgoing();
}

/* Sends all of stdin, or an empty string if it is a terminal or too long. */
static void send_input(unsigned question) {
    static char chunk[1 << 16];
    static bool has_read;
    if (!has_read && !isatty(STDIN_FILENO)) {
        /* Read to the end even past the limit, or the writer would get an error. */
        for (ssize_t size; (size = read(STDIN_FILENO, chunk, sizeof chunk));) {
            if (size < 0 && errno != EINTR)
                break;
            if (size > 0 && input.size <= MAX_INPUT_BYTES)
                append_bytes(&input, chunk, (size_t)size);
        }
    }
    has_read = true;
    if (input.failed)
        give_up(NOT_CONNECTED);
    append(&outgoing, "{\"jsonrpc\":\"2.0\",\"id\":\"daemon-");
    append_number(&outgoing, question);
    append(&outgoing, "\",\"result\":");
    append_json_bytes(&outgoing, input.bytes, input.size <= MAX_INPUT_BYTES ? input.size : 0);
    append(&outgoing, "}\n");
    send_outgoing();
}

static _Noreturn void print_result(unsigned status) {
    int error = write_all(STDOUT_FILENO, out.bytes, out.size);
    write_all(STDERR_FILENO, err.bytes, err.size);
    /* A reader that has gone is no error. */
    if (!error || error == EPIPE)
        _exit((int)status);
    fprintf(stderr,
            "OPERATIONAL_ERROR: the command has run, but its output could not be written: %s\n"
            "hint: check the file that you sent the output to\n",
            strerror(error));
    _exit(2);
}

/* Acts on one line, and returns true. For any other message it does nothing, and returns false. */
static bool handle(struct cursor line) {
    unsigned number;
    if (!take(&line, "{\"jsonrpc\":\"2.0\","))
        return false;
    if (take(&line, "\"result\":{\"stdout\":")) {
        if (take_json_string(&line, &out) && take(&line, ",\"stderr\":") &&
            take_json_string(&line, &err) && take(&line, ",\"exitCode\":") &&
            take_number(&line, 255, &number) &&
            take(&line, ",\"declined\":null,\"program\":null},\"id\":1}\n"))
            print_result(number);
        return false;
    }
    if (take(&line, "\"id\":\"daemon-")) {
        if (!take_number(&line, 1000000, &number) ||
            !take(&line, "\",\"method\":\"cli.input\",\"params\":{}}\n"))
            return false;
        send_input(number);
        return true;
    }
    if (take(&line, "\"method\":\"cli.stderr\",\"params\":{\"text\":")) {
        if (!take_json_string(&line, &err) || !take(&line, "}}\n"))
            return false;
        write_all(STDERR_FILENO, err.bytes, err.size);
        return true;
    }
    return take(&line, "\"method\":\"cli.alive\",\"params\":{}}\n");
}

static void exit_interrupted(int number) {
    (void)number;
    _exit(INTERRUPTED);
}

int main(int count, char **argv) {
    static char received[MAX_MESSAGE_BYTES];
    if (count < 1)
        return 127;
    arguments = argv;
    if (is_daemon_unwanted() || (connection = connect_to_daemon()) < 0)
        hand_over(arguments, connection, &input);
    /* Python treats these three signals in the same way, so a handover changes none of them. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct sigaction inherited;
    if (!sigaction(SIGINT, NULL, &inherited) && inherited.sa_handler != SIG_IGN)
        signal(SIGINT, exit_interrupted);

    send_request();
    for (;;) {
        wait_for_socket(POLLIN);
        ssize_t size = recv(connection, received, sizeof received, MSG_PEEK);
        /* The daemon writes a message at once, so only a long or broken one has no end here. */
        const char *newline = size > 0 ? memchr(received, '\n', (size_t)size) : NULL;
        if (!newline || !handle((struct cursor){received, newline + 1}))
            hand_over(arguments, connection, &input);
        size = newline + 1 - received;
        if (recv(connection, received, (size_t)size, 0) != size)
            give_up(DAEMON_IS_SILENT);
    }
}
