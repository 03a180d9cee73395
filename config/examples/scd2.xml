<?xml version="1.0" encoding="UTF-8"?>
<!-- A type 2 slowly changing dimension, for SQLite, PostgreSQL or MariaDB. It expects these:
       account_changes (id, changed, name, tier, phone)    one row for each change at the source
       account_staging (the same, and slice_end)
       dim_account     (id, name, tier, valid_from, valid_to) -->
<BatchOrchestration timezone="UTC">
  <Variable name="WAREHOUSE" env="WAREHOUSE_URL">sqlite:///warehouse.db</Variable>
  <Variable name="SOURCE_VIEW">account_changes</Variable>
  <Variable name="TRACKED">name, tier</Variable>
  <Variable name="STAGING_RETENTION">P7D</Variable>

  <Database name="warehouse"><url>${WAREHOUSE}</url></Database>

  <Orchestration tags="dimension">
    <Identifier>DIM_ACCOUNT</Identifier>
    <slices start="2026-12-01T00:00:00" duration="P1D" lag="PT10M"/>
    <sql database="warehouse" idempotent="true">
      <statement>DELETE FROM account_staging WHERE slice_end = :high OR slice_end &lt; :expired</statement>
      <statement>INSERT INTO account_staging
        SELECT source.*, :high FROM ${SOURCE_VIEW} AS source WHERE changed >= :low AND changed &lt; :high</statement>

      <!-- The versions of the accounts that changed: those of other slices, and this slice's changes. -->
      <statement>CREATE TABLE {work_table} AS
        SELECT id, ${TRACKED}, valid_from FROM dim_account
        WHERE id IN (SELECT id FROM account_staging WHERE slice_end = :high)
          AND NOT (valid_from >= :low AND valid_from &lt; :high)
        UNION
        SELECT id, ${TRACKED}, changed FROM account_staging WHERE slice_end = :high</statement>
      <statement>CREATE INDEX {work_table}_i ON {work_table} (id, valid_from)</statement>
      <statement>DELETE FROM dim_account WHERE id IN (SELECT id FROM {work_table})</statement>

      <!-- A change that leaves every tracked column as it was makes no version. -->
      <statement>INSERT INTO dim_account (id, ${TRACKED}, valid_from, valid_to)
        SELECT id, ${TRACKED}, valid_from, LEAD(valid_from) OVER (PARTITION BY id ORDER BY valid_from)
        FROM {work_table} AS this
        WHERE EXISTS (
          SELECT ${TRACKED}
          EXCEPT
          SELECT ${TRACKED} FROM {work_table} AS earlier WHERE earlier.id = this.id AND earlier.valid_from =
            (SELECT MAX(valid_from) FROM {work_table} AS other WHERE other.id = this.id AND other.valid_from &lt; this.valid_from)
        )</statement>
      <cleanup>DROP TABLE IF EXISTS {work_table}</cleanup>
      <parameters>
        <parameter><name>low</name><value>slice_start</value><type>context</type><format>%Y-%m-%d %H:%M:%S</format></parameter>
        <parameter><name>high</name><value>slice_end</value><type>context</type><format>%Y-%m-%d %H:%M:%S</format></parameter>
        <parameter>
          <name>expired</name><value>slice_end</value><type>context</type>
          <offset>-${STAGING_RETENTION}</offset><format>%Y-%m-%d %H:%M:%S</format>
        </parameter>
      </parameters>
    </sql>
  </Orchestration>
</BatchOrchestration>
