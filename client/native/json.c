/* Writes and reads the little JSON that the native client needs.
 *
 * A byte that is not part of valid UTF-8 travels as a lone surrogate from U+DC80 to U+DCFF, which
 * is how Python holds such a byte of a file name.
 */

#include "client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void append_bytes(struct buffer *buffer, const char *bytes, size_t size) {
    if (buffer->failed || !size)
        return;
    if (size > buffer->capacity - buffer->size) {
        size_t capacity = 2 * (buffer->size + size) + 4096;
        char *grown = realloc(buffer->bytes, capacity);
        if (!grown) {
            buffer->failed = true;
            return;
        }
        buffer->bytes = grown;
        buffer->capacity = capacity;
    }
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
}

void append(struct buffer *buffer, const char *text) {
    append_bytes(buffer, text, strlen(text));
}

void append_number(struct buffer *buffer, unsigned number) {
    char digits[16];
    snprintf(digits, sizeof digits, "%u", number);
    append(buffer, digits);
}

/* Returns the length of the character at `at`, or 0 if JSON cannot hold its first byte as it is. */
static size_t plain_length(const unsigned char *at, size_t available) {
    if (*at < 0x80)
        return *at >= ' ' && *at != '"' && *at != '\\';
    size_t length = *at < 0xc2 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : *at < 0xf5 ? 4 : 0;
    if (!length || length > available)
        return 0;
    /* These bounds rule out overlong forms, surrogates, and anything above U+10FFFF. */
    int lowest = *at == 0xe0 ? 0xa0 : *at == 0xf0 ? 0x90 : 0x80;
    int highest = *at == 0xed ? 0x9f : *at == 0xf4 ? 0x8f : 0xbf;
    if (at[1] < lowest || at[1] > highest)
        return 0;
    for (size_t index = 2; index < length; index++)
        if ((at[index] & 0xc0) != 0x80)
            return 0;
    return length;
}

void append_json_bytes(struct buffer *buffer, const char *bytes, size_t size) {
    static const char digits[] = "0123456789abcdef";
    const unsigned char *text = (const unsigned char *)bytes;
    append(buffer, "\"");
    for (size_t at = 0; at < size;) {
        size_t start = at, length;
        while (at < size && (length = plain_length(text + at, size - at)))
            at += length;
        append_bytes(buffer, bytes + start, at - start);
        if (at < size) {
            unsigned char byte = text[at++];
            append(buffer, byte < 0x80 ? "\\u00" : "\\udc");
            append_bytes(buffer, (char[]){digits[byte >> 4], digits[byte & 15]}, 2);
        }
    }
    append(buffer, "\"");
}

void append_json_string(struct buffer *buffer, const char *text) {
    append_json_bytes(buffer, text, strlen(text));
}

/* Moves past the literal if it comes next. Otherwise the cursor stays where it is. */
bool take(struct cursor *cursor, const char *literal) {
    size_t size = strlen(literal);
    if (size > (size_t)(cursor->end - cursor->next) || memcmp(cursor->next, literal, size))
        return false;
    cursor->next += size;
    return true;
}

/* `max` must be below a tenth of UINT_MAX. */
bool take_number(struct cursor *cursor, unsigned max, unsigned *number) {
    const char *start = cursor->next;
    *number = 0;
    while (cursor->next < cursor->end && *cursor->next >= '0' && *cursor->next <= '9')
        if ((*number = *number * 10 + (unsigned)(*cursor->next++ - '0')) > max)
            return false;
    return cursor->next > start && (*start != '0' || cursor->next == start + 1);
}

static bool take_four_hex_digits(struct cursor *cursor, unsigned long *number) {
    char digits[5] = "";
    if (cursor->end - cursor->next < 4)
        return false;
    memcpy(digits, cursor->next, 4);
    cursor->next += 4;
    *number = strtoul(digits, NULL, 16);
    return strspn(digits, "0123456789abcdefABCDEF") == 4;
}

/* Decodes what follows `\u`. It refuses a lone surrogate that stands for no byte. */
static bool take_code_point(struct cursor *cursor, struct buffer *decoded) {
    unsigned long point, low;
    if (!take_four_hex_digits(cursor, &point))
        return false;
    if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) {
        append_bytes(decoded, (char[]){(char)(point & 0xff)}, 1);
        return true;
    }
    if (point >= 0xd800 && point <= 0xdfff) {
        if (point >= 0xdc00 || !take(cursor, "\\u") || !take_four_hex_digits(cursor, &low) ||
            low < 0xdc00 || low > 0xdfff)
            return false;
        point = 0x10000 + ((point - 0xd800) << 10) + (low - 0xdc00);
    }
    char bytes[4];
    size_t length = point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t index = length - 1; index; index--, point >>= 6)
        bytes[index] = (char)(0x80 | (point & 0x3f));
    bytes[0] = (char)((length == 2 ? 0xc0 : length == 3 ? 0xe0 : 0xf0) | point);
    append_bytes(decoded, bytes, length);
    return true;
}

/* Replaces the buffer's content with the string's bytes. The daemon sends nothing but ASCII. */
bool take_json_string(struct cursor *cursor, struct buffer *decoded) {
    static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    decoded->size = 0;
    if (!take(cursor, "\""))
        return false;
    while (cursor->next < cursor->end) {
        unsigned char byte = (unsigned char)*cursor->next++;
        if (byte == '"')
            return !decoded->failed;
        if (byte < ' ' || byte >= 0x80 || cursor->next == cursor->end)
            return false;
        if (byte != '\\') {
            append_bytes(decoded, cursor->next - 1, 1);
        } else if (take(cursor, "u")) {
            if (!take_code_point(cursor, decoded))
                return false;
        } else {
            const char *escape = memchr(escapes, *cursor->next++, sizeof escapes - 1);
            if (!escape)
                return false;
            append_bytes(decoded, meanings + (escape - escapes), 1);
        }
    }
    return false;
}
