"""A private certificate authority for services on loopback."""

import trustme


def write_certificates(folder):
    """Write the authority's certificate to authority.pem, and a service's certificate and key to service.pem."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "service.pem")
