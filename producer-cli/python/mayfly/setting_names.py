"""The name of every setting of Mayfly's programs, with which a client may share a file."""

_NAMES = """
config url token brokers redis topic-prefix audit-topic group output-framing accept-bare
schema-registry schema-registry-ca-file connect-timeout blob-store s3-endpoint s3-region log-level
log-format slots total-cpus total-memory cpu-overcommit memory-overcommit state-dir user first-uid
spare-jails default-image images max-image-size languages runsc untrusted-native warm-modules
max-timeout max-total-timeout max-cpus max-memory max-processes max-scratch max-output egress-hosts
egress-addresses egress-resolver egress-max-connections egress-max-bytes bind-secrets pip-index
npm-registry package-hosts package-cache build-cache rebuild-packages install-timeout install-memory
blob-cache audit-file worker-name read-ahead lease group-timeout drain-timeout repeat-memory
index-memory listen tenants tls-cert tls-key callback-hosts max-body max-connections read-timeout
console-memory
allow-root max-disk image-cache
"""

EVERY_SETTING = frozenset(_NAMES.replace("-", "_").split())
