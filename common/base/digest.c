#include "common/base/digest.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>
#include <sys/random.h>

#include <openssl/evp.h>

#include "common/base/text.h"

static EVP_MD *algorithm;

/* EVP_sha256() would look the algorithm up again, under a lock, for every hash. */
static void algorithm_fetch(void) {
    algorithm = EVP_MD_fetch(NULL, "SHA256", NULL);
}

Hasher *hasher_new(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, algorithm_fetch);
    Hasher *hasher = EVP_MD_CTX_new();
    if (!hasher || !EVP_DigestInit_ex(hasher, algorithm, NULL))
        abort();
    return hasher;
}

void hasher_add(Hasher *hasher, const void *data, size_t size) {
    if (!EVP_DigestUpdate(hasher, data, size))
        abort();
}

Sha256 hasher_finish(Hasher *hasher) {
    unsigned char raw[32];
    if (!EVP_DigestFinal_ex(hasher, raw, NULL))
        abort();
    Sha256 sha256;
    hex_encode(sha256.hex, raw, sizeof raw);
    return sha256;
}

void hasher_free(Hasher *hasher) {
    EVP_MD_CTX_free(hasher);
}

Sha256 sha256_of(Bytes bytes) {
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    hasher_add(hasher, bytes.data, bytes.size);
    return hasher_finish(hasher);
}

int sha256_of_fd(int fd, Sha256 *sha256, int64_t *size) {
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    char chunk[32 * 1024];
    int64_t total = 0;
    ssize_t got;
    while ((got = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk))) > 0) {
        hasher_add(hasher, chunk, (size_t)got);
        total += got;
    }
    if (got < 0)
        return -errno;
    *sha256 = hasher_finish(hasher);
    if (size)
        *size = total;
    return 0;
}

const char *digest_hex(const char *digest) {
    if (!digest || !text_starts_with(digest, DIGEST_PREFIX))
        return NULL;
    const char *hex = digest + strlen(DIGEST_PREFIX);
    return strspn(hex, "0123456789abcdef") == 64 && hex[64] == '\0' ? hex : NULL;
}

void random_bytes(void *out, size_t size) {
    assert(size <= 256); /* Up to here the kernel never gives a short read. */
    if (TEMP_FAILURE_RETRY(getrandom(out, size, 0)) != (ssize_t)size)
        abort();
}

RandomId random_id(void) {
    unsigned char raw[16];
    random_bytes(raw, sizeof raw);
    RandomId id;
    hex_encode(id.hex, raw, sizeof raw);
    return id;
}
