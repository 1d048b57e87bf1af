"""A hospital's own services on loopback: its authority, an rsyslog and a slapd."""

import signal
from contextlib import contextmanager
from xml.etree import ElementTree

import trustme

from tests.support import call, program
from tests.support.peers.ports import free_port
from tests.support.peers.servers import listening

RSYSLOG = """
global(workDirectory="{folder}" defaultNetstreamDriverCAFile="{folder}/authority.pem"
  defaultNetstreamDriverCertFile="{folder}/server.pem"
  defaultNetstreamDriverKeyFile="{folder}/server.key")
module(load="imtcp" streamDriver.name="gtls" streamDriver.mode="1"
  streamDriver.authMode="x509/name" permittedPeer=["node.example"])
template(name="parts" type="string" string="%pri% %app-name% %msgid% %msg%\\n")
main_queue(queue.type="Direct")
input(type="imtcp" address="127.0.0.1" port="{port}")
authpriv.* action(type="omfile" file="{folder}/audit.log" template="parts")
"""
# It has some attributes of Active Directory, and takes an empty password as that does.
SLAPD = """
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
attributetype ( 1.2.840.113556.1.4.221 NAME 'sAMAccountName' SUP name )
attributetype ( 1.2.840.113556.1.4.656 NAME 'userPrincipalName' SUP name )
attributetype ( 1.2.840.113556.1.4.8 NAME 'userAccountControl' SUP name )
attributetype ( 1.2.840.113556.1.4.96 NAME 'pwdLastSet' SUP name )
attributetype ( 1.2.840.113556.1.4.159 NAME 'accountExpires' SUP name )
objectclass ( 1.2.840.113556.1.5.9 NAME 'user' SUP top AUXILIARY MAY ( sAMAccountName $
  userPrincipalName $ userAccountControl $ pwdLastSet $ accountExpires ) )
modulepath /usr/lib/ldap
moduleload back_mdb
allow bind_anon_dn
TLSCertificateFile {folder}/server.pem
TLSCertificateKeyFile {folder}/server.key
database mdb
dbnosync
security simple_bind=128
suffix "dc=example"
rootdn "cn=node,dc=example"
rootpw "{password}"
directory {folder}
access to * by users read by anonymous auth
"""
SERVICE_PASSWORD = "the service's secret"


def issue_certificates(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "authority.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-authority.pem")
    for name, host in {"server": "127.0.0.1", "node": "node.example", "else": "x.example"}.items():
        issued = authority.issue_cert(host)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")


def table(name, keys):
    lines = (f"{key} = {value!r}" for key, value in keys.items() if value is not None)
    return "\n".join([f"[{name}]", *lines]).replace("= True", "= true")


class Collector:
    """It takes the node's certificate alone."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        folder.mkdir()
        issue_certificates(folder)
        (folder / "rsyslog.conf").write_text(RSYSLOG.format(folder=folder, port=self.port))

    def serving(self):
        settings, pid = self.folder / "rsyslog.conf", self.folder / "pid"
        return listening([program("rsyslogd"), "-n", "-f", settings, "-i", pid], self.port)

    def settings(self, **changes):
        files = {"authority": "authority.pem", "certificate": "node.pem", "key": "node.key"}
        keys = {"host": "127.0.0.1", "port": self.port} | files | changes
        return table("syslog", keys | {k: keys[k] and str(self.folder / keys[k]) for k in files})

    def lines(self):
        log = self.folder / "audit.log"
        return (
            [each.decode() for each in log.read_bytes().split(b"\n")[:-1]] if log.exists() else []
        )

    def messages(self):
        return [ElementTree.fromstring(line.partition("\N{BOM}")[2]) for line in self.lines()]


class Slapd:
    def __init__(self, folder, entries):
        self.folder, self.port, self.plain_port = folder, free_port(), free_port()
        issue_certificates(folder)
        (folder / "password").write_text(f"{SERVICE_PASSWORD}\n")
        (folder / "slapd.conf").write_text(SLAPD.format(folder=folder, password=SERVICE_PASSWORD))
        loaded = call("slapadd", "-f", folder / "slapd.conf", input=entries)
        assert loaded.returncode == 0, loaded.stderr

    @contextmanager
    def serving(self):
        urls = f"ldap://127.0.0.1:{self.plain_port} ldaps://127.0.0.1:{self.port}"
        command = [program("slapd"), "-d", "0", "-f", self.folder / "slapd.conf", "-h", urls]
        with listening(command, self.port, signal.SIGKILL) as self.process:
            yield self

    def settings(self, authority="authority.pem", **changes):
        keys = {
            "url": f"ldaps://127.0.0.1:{self.port}",
            "authority": authority and str(self.folder / authority),
            "layout": "openldap",
            "base": "dc=example",
            "bind_dn": "cn=node,dc=example",
            "password_file": str(self.folder / "password"),
            "reviewers": "cn=physicists,dc=example",
            "viewers": ["cn=students,dc=example", "cn=guests,dc=example"],
        }
        return table("directory", keys | changes)
