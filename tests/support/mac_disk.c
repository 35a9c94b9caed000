// A FUSE file system that compares names as a Mac's disk does: `mac_disk BACKING MOUNT`.
//
// It keeps each name as it was first spelled, and finds it in any letter case and Unicode form. Of
// the accents it knows only the acute on e. It caches nothing and gives all spellings of a name one
// inode number, both unlike exfat-fuse. It unmounts itself and exits when its stdin closes.
#define _GNU_SOURCE
#define FUSE_USE_VERSION 31
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fuse3/fuse.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#define RESULT(call) ((call) < 0 ? -errno : 0)
#define STORED(path) stored(path, (char[PATH_MAX]){0})

typedef struct fuse_file_info file_info;

static char *fold(const char *name, char *folded) {
    char *end = folded;
    while (*name) {
        if (!strncmp(name, "\u00e9", 2) || !strncmp(name, "\u00c9", 2)) {
            end = stpcpy(end, "e\u0301");
            name += 2;
        } else {
            *end++ = tolower((unsigned char)*name++);
        }
    }
    *end = 0;
    return folded;
}

// Return the path in the backing folder, which is the current directory. Links are never followed,
// since the kernel has resolved those among the folders.
static char *stored(const char *path, char *found) {
    struct stat info;
    snprintf(found, PATH_MAX, ".%s", path);
    if (!lstat(found, &info)) return found;
    char *names = strdupa(path), *end = stpcpy(found, ".");
    char wanted[PATH_MAX], candidate[PATH_MAX];
    for (char *name = strtok(names, "/"); name; name = strtok(NULL, "/")) {
        sprintf(end, "/%s", name);
        if (lstat(found, &info)) {
            *end = 0;
            DIR *folder = opendir(found);
            sprintf(end, "/%s", name);
            fold(name, wanted);
            for (struct dirent *entry; folder && (entry = readdir(folder));)
                if (!strcmp(wanted, fold(entry->d_name, candidate))) strcpy(end + 1, entry->d_name);
            if (folder) closedir(folder);
        }
        end += strlen(end);
    }
    return found;
}

static void *on_init(struct fuse_conn_info *connection, struct fuse_config *config) {
    connection->want &= ~(FUSE_CAP_READDIRPLUS | FUSE_CAP_READDIRPLUS_AUTO);
    config->use_ino = config->hard_remove = config->nullpath_ok = 1;
    config->entry_timeout = config->attr_timeout = config->negative_timeout = 0;
    return NULL;
}

static int on_getattr(const char *path, struct stat *info, file_info *file) {
    return RESULT(file ? fstat(file->fh, info) : lstat(STORED(path), info));
}

static int on_readlink(const char *path, char *target, size_t size) {
    ssize_t length = readlink(STORED(path), target, size - 1);
    if (length >= 0) target[length] = 0;
    return RESULT(length);
}

static int on_mkdir(const char *path, mode_t mode) { return RESULT(mkdir(STORED(path), mode)); }
static int on_unlink(const char *path) { return RESULT(unlink(STORED(path))); }
static int on_rmdir(const char *path) { return RESULT(rmdir(STORED(path))); }
static int on_symlink(const char *to, const char *path) { return RESULT(symlink(to, STORED(path))); }
static int on_link(const char *old, const char *new) { return RESULT(link(STORED(old), STORED(new))); }

// A rename over another file keeps that file's spelling. A rename onto itself takes the new one.
static int on_rename(const char *old, const char *new, unsigned flags) {
    char *source = STORED(old), *target = STORED(new);
    if (!strcmp(source, target)) strcpy(strrchr(target, '/'), strrchr(new, '/'));
    return flags ? -EINVAL : RESULT(rename(source, target));
}

static int on_chmod(const char *path, mode_t mode, file_info *file) {
    return RESULT(file ? fchmod(file->fh, mode) : chmod(STORED(path), mode));
}

static int on_truncate(const char *path, off_t size, file_info *file) {
    return RESULT(file ? ftruncate(file->fh, size) : truncate(STORED(path), size));
}

static int on_utimens(const char *path, const struct timespec times[2], file_info *file) {
    if (file) return RESULT(futimens(file->fh, times));
    return RESULT(utimensat(AT_FDCWD, STORED(path), times, AT_SYMLINK_NOFOLLOW));
}

static int on_create(const char *path, mode_t mode, file_info *file) {
    int fd = open(STORED(path), file->flags, mode);
    file->fh = fd;
    return RESULT(fd);
}

static int on_open(const char *path, file_info *file) { return on_create(path, 0, file); }
static int on_release(const char *path, file_info *file) { return RESULT(close(file->fh)); }

static int on_read(const char *path, char *bytes, size_t size, off_t at, file_info *file) {
    ssize_t length = pread(file->fh, bytes, size, at);
    return length < 0 ? -errno : length;
}

static int on_write(const char *path, const char *bytes, size_t size, off_t at, file_info *file) {
    ssize_t length = pwrite(file->fh, bytes, size, at);
    return length < 0 ? -errno : length;
}

static int on_readdir(const char *path, void *listing, fuse_fill_dir_t add, off_t at,
                      file_info *file, enum fuse_readdir_flags flags) {
    DIR *folder = fdopendir(dup(file->fh));
    if (!folder) return -errno;
    rewinddir(folder);
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct stat info = {.st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type)};
        add(listing, entry->d_name, &info, 0, 0);
    }
    return RESULT(closedir(folder));
}

static const struct fuse_operations OPERATIONS = {
    .init = on_init, .getattr = on_getattr, .readlink = on_readlink, .mkdir = on_mkdir,
    .unlink = on_unlink, .rmdir = on_rmdir, .symlink = on_symlink, .link = on_link,
    .rename = on_rename, .chmod = on_chmod, .truncate = on_truncate, .utimens = on_utimens,
    .create = on_create, .open = on_open, .release = on_release, .read = on_read,
    .write = on_write, .opendir = on_open, .readdir = on_readdir, .releasedir = on_release,
};

static void *exit_with_stdin(void *mount_point) {
    while (getchar() != EOF) continue;
    _exit(umount2(mount_point, MNT_DETACH) != 0);
}

int main(int count, char **words) {
    struct fuse_args args = FUSE_ARGS_INIT(1, words);
    struct fuse *fuse = fuse_new(&args, &OPERATIONS, sizeof OPERATIONS, NULL);
    pthread_t waiter;
    umask(0);
    if (count != 3 || !fuse || chdir(words[1]) || fuse_mount(fuse, words[2])) return 1;
    pthread_create(&waiter, NULL, exit_with_stdin, words[2]);
    puts("mounted");
    fflush(stdout);
    fuse_loop(fuse);
    return pthread_join(waiter, NULL);
}
