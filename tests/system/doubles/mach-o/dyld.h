/* Declares the two calls of macOS that the native client makes. macos.c defines them. */

#include <stdint.h>
#include <sys/types.h>

int _NSGetExecutablePath(char *path, uint32_t *size);
/* macOS declares this one in unistd.h. */
int getpeereid(int fd, uid_t *uid, gid_t *gid);
