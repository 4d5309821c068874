# For Argo CD, Flux and `helm template`: every secret comes from a Secret of yours, so the chart generates
# none and two renders are the same. Put your own values in a file after this one.
#
# The Secret `sidecar-credentials` needs these entries:
#   session-secret   unless `config` has a sessionSecret
#   redis-password   the password of the bundled Redis, or of the one under config.redis
#   admin-key        only while `config` has no users, jwt or login, or adminUser.create is true
#
# For an encryption key, add the entry encryption-key, and set encryptionKey.existingSecret in your own values.
# It is left out here because records that were stored without a key must be signed first: see docs/deploying.md.
adminUser: {existingSecret: sidecar-credentials}
sessionSecret: {existingSecret: sidecar-credentials}
redis: {existingSecret: sidecar-credentials}
