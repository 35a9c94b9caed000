/* Declares the parts of the native client. main.c says what the client does. */

#ifndef WORKTREECTL_CLIENT_H
#define WORKTREECTL_CLIENT_H

/* These must come before any system header, so every file includes this one first. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#define _DARWIN_C_SOURCE

#include <stdbool.h>
#include <stddef.h>

/* Bytes that grow as they are appended. Once memory has run out, `failed` stays set. */
struct buffer {
    char *bytes;
    size_t size, capacity;
    bool failed;
};

/* The part of a message that has not been read yet. */
struct cursor {
    const char *next, *end;
};

/* These stand in place of the socket when there is no connection to use. */
enum { NOT_CONNECTED = -1, DAEMON_IS_SILENT = -2, PEER_IS_OTHER_USER = -3 };

/* address.c */
int connect_to_daemon(void);

/* json.c */
void append_bytes(struct buffer *buffer, const char *bytes, size_t size);
void append(struct buffer *buffer, const char *text);
void append_number(struct buffer *buffer, unsigned number);
void append_json_bytes(struct buffer *buffer, const char *bytes, size_t size);
void append_json_string(struct buffer *buffer, const char *text);
bool take(struct cursor *cursor, const char *literal);
bool take_number(struct cursor *cursor, unsigned max, unsigned *number);
bool take_json_string(struct cursor *cursor, struct buffer *decoded);

/* handover.c */
int write_all(int fd, const char *bytes, size_t size);
_Noreturn void hand_over(char **argv, int connection, const struct buffer *input);

/* system.c */
bool peer_is_this_user(int connection);
const char *invoked_path(void);
const char *own_executable(void);

#endif
