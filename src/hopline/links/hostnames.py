"""Host names as people read them."""

import ada_url


def unicode_hostname(host: str) -> str:
    """Decodes Punycode. The result is for eyes and searches, and may imitate another name."""
    hostname, colon, port = host.partition(":")
    return ada_url.idna.decode(hostname) + colon + port if "xn--" in hostname else host
